import numpy as np
import pytest
from pydantic import create_model

from qhybrid.data import DataSpec
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.spec import override
from qhybrid.training import TrainingSpec
from qhybrid.training.runs.job_file import JobSpec, PreparedJob

JOB = JobSpec(
    task="train", data=DataSpec(source="iris", samples=30), device={"backend": "fake_manila"}
)


def compute_job_fingerprint(changes):
    return PreparedJob.prepare(override(JOB, changes)).run_identity.fingerprint


@pytest.mark.slow
def test_job_fingerprint_depends_on_result_settings():
    changes = {
        "task": "infer",
        "data.seed": 1,
        "data.samples": 33,
        "data.test_fraction": 0.3,
        "data.classes": ["setosa", "virginica"],
        "model.kind": "qnn",
        "model.circuit": "bel",
        "model.circuit_options": {"layers": 5},
        "model.qubits": 2,
        "model.frozen": True,
        "model.components": 2,
        "training.epochs": 3,
        "training.batch_size": 7,
        "training.optimizer": "sgd",
        "training.learning_rate": 0.2,
        "training.schedule": "constant",
        "training.weight_decay": 0.123,
        "training.seed": 1,
        "device.backend": "fake_lima",
        "device.shots": 9,
        "device.gradient": "spsa",
        "device.pack": False,
        "device.gap": 1,
        "device.correct_readout": False,
    }
    fingerprints = [compute_job_fingerprint({key: value}) for key, value in changes.items()]
    assert len({compute_job_fingerprint({}), *fingerprints}) == len(changes) + 1


def test_job_fingerprint_ignores_accounting_and_explicit_defaults():
    changes = {"budget_seconds": 999, "mode": "job", "instance": "other", "run_dir": "elsewhere"}
    changes |= {"shots": 1024, "gradient": "parameter-shift"}
    assert compute_job_fingerprint(
        {f"device.{k}": v for k, v in changes.items()}
    ) == compute_job_fingerprint({})


def test_fingerprint_ignores_new_field_at_default():
    extended_spec = create_model("TrainingSpec", __base__=TrainingSpec, momentum=(float, 0.9))
    assert compute_fingerprint(extended_spec(epochs=3)) == compute_fingerprint(
        TrainingSpec(epochs=3)
    )
    assert compute_fingerprint(extended_spec(epochs=3, momentum=0.5)) != compute_fingerprint(
        TrainingSpec(epochs=3)
    )


@pytest.mark.parametrize("seed", range(5))
def test_array_fingerprint_depends_on_bits_shape_and_dtype_but_not_memory_order(seed):
    generator = np.random.default_rng(seed)
    array = generator.normal(size=(6, 4))
    flipped = array.copy()
    flipped.view(np.uint8).flat[generator.integers(array.nbytes)] ^= 1 << int(generator.integers(8))
    others = [flipped, array.reshape(4, 6), array.view(np.int64), array[::-1]]
    assert len(set(map(compute_fingerprint, [array, *others]))) == 5
    assert compute_fingerprint(np.asfortranarray(array)) == compute_fingerprint(array)
