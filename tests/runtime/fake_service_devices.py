"""The fake service's devices: their properties, job validation and simulated results."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor.version_2_0.models import QuantumProgramResultModel
from qiskit.circuit import Parameter, ParameterExpression
from qiskit_ibm_runtime.fake_provider.executor.broadcast_sample import broadcast_sample
from qiskit_ibm_runtime.utils.utils import is_isa_circuit
from samplomatic.quantum_program import SamplexItem

from qhybrid.devices.catalog import get_device
from qhybrid.runtime.emulation.tiled_simulator import TiledSimulator

MODELS = {"ibm_alpha": "fake_guadalupe", "ibm_beta": "fake_manila"}
# The client copies a device's configuration for each job that it finds, and these are most of it.
_UNUSED_KEYS = ("hamiltonian", "channels", "u_channel_lo", "qubit_channel_mapping")


def load_device_json(name, kind):
    model = get_device(MODELS[name])
    text = Path(model.dirname, getattr(model, f"{kind}_filename")).read_text()
    content = {key: value for key, value in json.loads(text).items() if key not in _UNUSED_KEYS}
    return content | {"backend_name": name}


def find_job_error(job):
    """Return the error code and the reason with which `job` fails, or None."""
    for item in job.program.items:
        if message := is_isa_circuit(item.circuit, get_device(MODELS[job.backend]).target):
            return 1517, message
        angles = [value for instruction in item.circuit.data for value in instruction.params]
        if any(isinstance(a, ParameterExpression) and not isinstance(a, Parameter) for a in angles):
            return 3211, "Parameter expressions are not supported."
        if not np.isfinite(_get_arguments(item)).all():
            return 3211, "Invalid parameter values."
    return None


def simulate_job(job, completed_jobs):
    """Return the result of `job` as JSON. Each repetition of the same content gives new bits."""
    repeat_count = sum(
        _serialize_arguments(other) == _serialize_arguments(job) for other in completed_jobs
    )
    data = []
    for item in job.program.items:
        rng = np.random.default_rng(
            [repeat_count, *_get_arguments(item).ravel().view(np.uint32)[:64]]
        )
        if isinstance(item, SamplexItem):
            item.samplex.finalize()
            results = broadcast_sample(item.samplex, item.samplex_arguments, item.shape, rng)
            values = results.pop("parameter_values")
        else:
            results, values = {}, np.atleast_2d(item.circuit_arguments)
        rows = np.vstack(values) if values.ndim > 2 else values
        bits = _get_simulator(job.backend).sample(item.circuit, rows, job.program.shots, rng)
        results[item.circuit.cregs[0].name] = bits.reshape(*values.shape[:-1], *bits.shape[1:])
        results = {key: CompressedTensorModel.from_numpy(v.copy()) for key, v in results.items()}
        data.append({"results": results, "metadata": {}})
    return QuantumProgramResultModel(data=data, metadata={"chunk_timing": []}).model_dump_json()


def _get_arguments(item):
    if isinstance(item, SamplexItem):
        return np.array(dict(item.samplex_arguments).get("parameter_values", []))
    return item.circuit_arguments


def _serialize_arguments(job):
    return [_get_arguments(item).tobytes() for item in job.program.items]


@cache
def _get_simulator(name):
    return TiledSimulator(get_device(MODELS[name]))
