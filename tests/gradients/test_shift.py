import subprocess
import sys

import numpy as np
import pytest
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import SparsePauliOp

from qhybrid import QNN, Engine, QuantumLayer, Runtime, estimate_cost
from qhybrid.gradients import ParameterShift, base
from qhybrid.runtime import backend as runtime
from tests.gradients.oracle import (
    StatevectorBackend,
    build_program,
    compute_finite_differences,
    generate_random_program,
    sample_angles,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(40))
def test_jacobian_matches_finite_differences(seed):
    program = generate_random_program(seed, depth=2 + seed % 9)
    angles, slots = sample_angles(program, 1, seed), np.arange(program.num_slots)
    backend = StatevectorBackend()
    jacobian = ParameterShift().jacobian(backend, program, angles, slots)
    np.testing.assert_allclose(jacobian, compute_finite_differences(program, angles), atol=1e-8)
    sent = sum(len(rows) for rows, _ in backend.calls)
    assert sent == ParameterShift().circuits_per_row(program, slots)


@pytest.mark.parametrize(("observable", "circuits"), [("IX", 4), ("ZI", 2), ("IZ", 0)])
def test_controlled_rotation_uses_minimal_shift_count(observable, circuits):
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.crx(Parameter("a"), 0, 1)
    program, a = build_program(circuit, observable), np.pi / 4
    expected = {"IX": -np.sin(a / 2) / 2, "ZI": -np.sin(a) / 2, "IZ": 0}[observable]
    jacobian = ParameterShift().jacobian(StatevectorBackend(), program, np.array([[a]]), [0])
    assert jacobian.item() == pytest.approx(expected)
    assert ParameterShift().circuits_per_row(program, [0]) == circuits


def test_only_requested_light_cone_slots_are_shifted_in_one_call():
    circuit = QuantumCircuit(2)
    a = ParameterVector("a", 6)
    circuit.rz(a[0], 0)  # Acts on |0>.
    circuit.ry(a[1], 0)
    circuit.ry(a[2], 1)  # Not requested.
    circuit.cx(0, 1)
    circuit.rx(a[3], 1)  # Outside the light cone of qubit 0.
    circuit.ry(a[4], 0)
    circuit.rz(a[5], 0)  # Commutes with the observable.
    program = build_program(circuit, "IZ")
    angles, backend = sample_angles(program, 3), StatevectorBackend()
    slots = np.array([5, 4, 3, 1, 0])
    jacobian = ParameterShift().jacobian(backend, program, angles, slots)
    np.testing.assert_allclose(
        jacobian, compute_finite_differences(program, angles)[..., slots], atol=1e-8
    )

    ((sent, bundles),) = backend.calls
    assert len(sent) == 3 * 2 * 2
    shifted_slots = [
        np.flatnonzero(np.ptp(sent[bundles == b], axis=0)).tolist() for b in set(bundles)
    ]
    assert sorted(shifted_slots) == [[1]] * 3 + [[4]] * 3


def build_brickwork_program(width, gate, layers=2, ring=False, observables=None):
    circuit, w = QuantumCircuit(width), iter(ParameterVector("w", 3 * width * (layers + 1)))
    permutation = np.random.default_rng(0).permutation(width).tolist()
    for layer in range(layers + 1):
        for first in [*range(0, width - 1, 2), *range(1, width - 1 + ring, 2)] if layer else ():
            angle = [next(w)] if "r" in gate else []
            getattr(circuit, gate)(*angle, permutation[first], permutation[(first + 1) % width])
        for qubit in range(width):
            circuit.rz(next(w), qubit)
            circuit.ry(next(w), qubit)
    if observables == "energy":
        terms = [("ZZ", permutation[q : q + 2], 1 + q) for q in range(width - 1)]
        terms += [("X", [q], -0.7) for q in permutation] + [("", [], 3)]
        observables = [SparsePauliOp.from_sparse_list(terms[k:], width) for k in (0, width)]
    return build_program(circuit, observables)


@pytest.mark.parametrize("options", [{}, {"ring": True}, {"observables": "energy"}])
@pytest.mark.parametrize("gate", ["cx", "cz", "rzz", "cry"])
def test_circuit_count_is_independent_of_width(gate, options):
    narrow, wide = (
        ParameterShift().circuits_per_row(program, np.arange(program.num_slots))
        for program in (build_brickwork_program(width, gate, **options) for width in (12, 100))
    )
    assert wide <= narrow


@pytest.mark.parametrize("observables", [None, "energy"])
@pytest.mark.parametrize("gate", ["cx", "cry"])
def test_grouped_shifts_match_adjoint_on_run_only_backend(gate, observables):
    program, backend = (
        build_brickwork_program(8, gate, 1, observables=observables),
        StatevectorBackend(),
    )
    angles, slots = sample_angles(program, 2), np.arange(program.num_slots)[::-1]
    jacobian = ParameterShift().jacobian(backend, program, angles, slots)
    np.testing.assert_allclose(jacobian, Engine().jacobian(program, angles)[..., slots], atol=1e-10)
    ((sent, _),) = backend.calls
    assert len(sent) == 2 * ParameterShift().circuits_per_row(program, slots) < 4 * len(slots)


def test_cx_chain_has_exact_light_cones():
    program = build_program(real_amplitudes(100, reps=1, skip_final_rotation_layer=True))
    assert ParameterShift().circuits_per_row(program, np.arange(100)) == 2 * 2


def test_term_split_reuses_layout_and_matches_estimate(monkeypatch):
    program, calls, lay_out = (
        build_brickwork_program(5, "cz", 1, observables="energy"),
        [],
        runtime.build_layout,
    )
    monkeypatch.setattr(
        runtime, "build_layout", lambda *a, **k: calls.append(a) or lay_out(*a, **k)
    )
    circuit = program.to_circuit()
    qnn = QNN(circuit, weights=circuit.parameters, observables=program.observables)
    qpu = Runtime("fake_manila", shots=4096, seed=0)
    measured, exact = QuantumLayer(qnn, seed=0, backend=qpu), QuantumLayer(qnn, seed=0)
    cost = estimate_cost(measured, None, qpu)
    for layer in (measured, exact):
        layer()[1].backward()
    assert (qpu.usage.executions, len(calls)) == (cost.executions, 1)
    assert cost.executions < 4096 * 2 * 2 * 15
    assert (measured.weight.grad - exact.weight.grad).abs().max() < 0.06


def test_large_batches_are_split_by_rows(monkeypatch):
    program = generate_random_program(3)
    angles, slots = sample_angles(program, 5), np.arange(program.num_slots)
    unsplit = ParameterShift().jacobian(StatevectorBackend(), program, angles, slots)
    monkeypatch.setattr(base, "MAX_BYTES_PER_CALL", 6000)
    backend = StatevectorBackend()
    np.testing.assert_array_equal(
        ParameterShift().jacobian(backend, program, angles, slots), unsplit
    )
    assert len(backend.calls) > 1
    assert max(rows.nbytes for rows, _ in backend.calls) <= 6000


def test_import_loads_neither_torch_nor_numba():
    code = "import sys, qhybrid.gradients; sys.exit(bool({'torch', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
