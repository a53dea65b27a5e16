"""Without a seed, copies of a backend sample independently. With one, they repeat."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler

import qhybrid as qh
from qhybrid.program import lower
from qhybrid.qiskit_ml.shots import find_equivalent_backend

pytestmark = pytest.mark.slow

QNN = qh.circuits.sel(2, 1)
PROGRAM = lower(QNN)
PROBABILITIES = lower(qh.QNN(QNN.circuit, QNN.inputs, QNN.weights, qh.Probabilities()))
ANGLES = np.linspace(0.5, 2.5, 8 * PROGRAM.num_slots).reshape(8, -1)
SLOTS = np.arange(PROGRAM.num_slots)


def create_runtime(seed, **options):
    return qh.Runtime("fake_manila", seed=seed, pack=False, mitigation="none", **options)


FACTORIES = {
    "engine": lambda seed: qh.Engine(shots=1000, seed=seed),
    "aer": lambda seed: qh.Aer(shots=1000, seed=seed, max_parallel_threads=1),
    "runtime": create_runtime,
    "twin": lambda seed: create_runtime(seed).twin(),
    "sampler": lambda seed: find_equivalent_backend(StatevectorSampler(seed=seed)),
    "spsa": lambda seed: qh.SPSA(seed=seed),
}


def sample_values(source):
    if isinstance(source, qh.SPSA):
        return source.jacobian(qh.Engine(), PROGRAM, ANGLES, SLOTS).tobytes()
    return source.run(PROBABILITIES, ANGLES).tobytes()


def sample_in_fork(source):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(sample_values(source)), daemon=True)
    process.start()
    sender.close()
    assert receiver.poll(timeout=120)
    values = receiver.recv()
    process.join()
    return values


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("name", FACTORIES)
def test_copies_repeat_only_with_seed(name, seed):
    source = FACTORIES[name](seed)
    sample_values(source)
    content = pickle.dumps(source)
    copiers = [lambda: sample_in_fork(source), lambda: sample_values(pickle.loads(content))]
    if name != "runtime":  # whose deep copy is itself
        copiers.append(lambda: sample_values(copy.deepcopy(source)))
    for sample_in_copy in copiers:
        assert (sample_in_copy() == sample_in_copy()) == (seed is not None)


def test_spsa_copy_reuses_journal_results(tmp_path):
    for _ in range(2):
        runtime = create_runtime(None, run_dir=tmp_path)
        copy.deepcopy(qh.SPSA()).jacobian(runtime, PROGRAM, ANGLES, SLOTS)
        assert runtime.usage.jobs == 1
