"""Checks of the CUDA simulator against the CPU one, for a GPU or for Triton's interpreter."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

import qhybrid as qh
from qhybrid.engine.compiler import partitioning
from qhybrid.engine.cpu import get_cpu_simulator
from qhybrid.engine.cuda import CudaSimulator, launches, plan
from qhybrid.engine.simulator import InvalidAngleError
from qhybrid.program import lower
from qhybrid.training import TrainingSpec, fit
from tests.support.fake_gpu import use_fake_gpu
from tests.support.random_circuits import COMMON_GATES, generate_random_qnn


def assert_matches_cpu(
    qnn, dtype, device, *, groups=2, row_groups=2, count=3, needs_input_grad=(True, True)
):
    program = lower(qnn)
    generator = torch.Generator().manual_seed(0)
    rows, shared, grad_output = (
        torch.rand(shape, dtype=dtype, generator=generator) - 0.5
        for shape in (
            (row_groups, count, program.angles.num_row_columns),
            (groups, program.angles.num_shared_columns),
            (groups, count, qnn.num_observables),
        )
    )
    results = []
    for engine, target_device in (
        (get_cpu_simulator(program, dtype), "cpu"),
        (CudaSimulator(program, dtype, device), device),
    ):
        columns = rows.to(target_device), shared.to(target_device)
        values, states = engine.forward(*columns, True)
        results.append(
            [
                values,
                *engine.backward(
                    *columns, states, grad_output.to(target_device), *needs_input_grad
                ),
            ]
        )
    tolerance = 1e-10 if dtype == torch.float64 else 1e-4
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance, check_device=False)


def check_on_chip_kernels(device):
    assert_matches_cpu(generate_random_qnn(0, 4, 10), torch.float64, device)
    assert_matches_cpu(
        generate_random_qnn(1, 1, 4),
        torch.float32,
        device,
        row_groups=1,
        needs_input_grad=(True, False),
    )
    assert_matches_cpu(
        generate_random_qnn(2, 6, 12, COMMON_GATES),
        torch.float32,
        device,
        needs_input_grad=(False, True),
    )


def check_global_memory_kernels(device):
    with mock.patch.multiple(plan, _MAX_UNBLOCKED_BITS=4, _BLOCK_BITS=4, _CONTIGUOUS_BITS=1):
        assert_matches_cpu(
            generate_random_qnn(3, 6, 12, [*COMMON_GATES, "ryy"]), torch.float64, device
        )


def check_chunked_launches(device):
    with mock.patch.object(launches, "MAX_CHUNK_BYTES", 2000):
        assert_matches_cpu(
            generate_random_qnn(4, 3, 6, COMMON_GATES), torch.float64, device, row_groups=1
        )


def build_multi_cone_qnn(width):
    """Build a QNN whose Pauli sum, first input and last weight each span several light cones."""
    inputs, weights = ParameterVector("x", width + 1), ParameterVector("w", width + 1)
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.ry(inputs[qubit] * weights[qubit] + inputs[0] + weights[-1], qubit)
    circuit.rz(inputs[-1], 0)  # No output depends on it.
    terms = [("Z", [qubit], 1.0) for qubit in range(width)]
    sums = [SparsePauliOp.from_sparse_list(term_list, width) for term_list in (terms, terms[-1:])]
    return qh.QNN(circuit, inputs, weights, sums)


def force_partitioning():
    return mock.patch.object(
        partitioning._Group, "estimate_cost", lambda group: 8.0 ** len(group.span)
    )


def check_light_cones(device):
    with force_partitioning():
        light_cones = partitioning.get_light_cones(lower(qnn := build_multi_cone_qnn(4)))
    assert 1 < len({cone.fused for cone in light_cones}) < len(light_cones)
    assert_matches_cpu(qnn, torch.float64, device, row_groups=1)
    with mock.patch.object(launches, "MAX_CHUNK_BYTES", 2000):
        assert_matches_cpu(qnn, torch.float64, device, count=2)


def check_cuda_graph_fit(device):
    rows = torch.rand(8, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    classes, spec = torch.arange(8) % 2, TrainingSpec(epochs=1, batch_size=2)
    with force_partitioning():
        gpu_layer, cpu_layer = (
            qh.QuantumLayer(build_multi_cone_qnn(2), seed=0).double() for _ in range(2)
        )
        expected = fit(cpu_layer, rows, classes, spec)
        with use_fake_gpu(interpreted=True) if device.type == "cpu" else nullcontext() as gpu:
            actual = fit(gpu_layer, rows, classes, spec.model_copy(update={"gpu": True}))
    assert gpu is None or gpu.replays == 2
    torch.testing.assert_close((actual, gpu_layer.weight), (expected, cpu_layer.weight))


def check_invalid_angles(device):
    qnn = qh.circuits.sel(2, 1)
    engine = CudaSimulator(lower(qnn), torch.float32, device)
    for value in (torch.nan, 1e9):
        rows = torch.tensor([[0.0, 0.0], [0.0, value]], device=device)
        with pytest.raises(InvalidAngleError):
            engine.forward(rows, rows.new_ones(qnn.num_weights), False)


CHECKS = [
    check_on_chip_kernels,
    check_global_memory_kernels,
    check_chunked_launches,
    check_light_cones,
    check_cuda_graph_fit,
    check_invalid_angles,
]
