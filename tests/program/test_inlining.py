"""Every Qiskit operation equals its exact operator on every route, or is rejected."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from qiskit.circuit import Gate, QuantumCircuit, library
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, SparsePauliOp, Statevector, random_hermitian
from qiskit.synthesis import LieTrotter
from qiskit_aer.library import SaveStatevector, SetStatevector

import qhybrid as qh
from qhybrid.program import lower
from tests.support import operations
from tests.support.operations import LEAVES, ODD_NAMES, VALUES, WRAPPERS, W, X, nest_in_gate

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning"),
]


def compute_outputs(qnn, backend=None):
    weights = np.array([VALUES[W]] * qnn.num_weights)
    layer = qh.QuantumLayer(qnn, weights, backend=backend)
    with torch.no_grad():
        return layer(torch.tensor([VALUES[X]] * qnn.num_inputs, dtype=torch.float64)).numpy()


def is_accepted(case, directory):
    """Check `case` on every route, from an entangled state. Return False if it is rejected."""
    width = max(case.operation.num_qubits, 1)
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.u(1 + qubit, 2 * qubit + 0.7, 0.5, qubit)
        if qubit:
            circuit.crx(1.3, qubit - 1, qubit)
    qubits = np.roll(range(case.operation.num_qubits), 1).tolist()
    state = Statevector(circuit)
    state = state.evolve(Operator(case.matrix), qubits) if qubits else state
    circuit.append(case.operation, qubits)
    matrices = [random_hermitian(2**width, seed=seed) for seed in (0, 1)]
    observables = list(map(SparsePauliOp.from_operator, matrices))
    expected = [state.expectation_value(observable).real for observable in observables]

    qnn = qh.QNN(circuit, [X], [W], observables)
    try:
        lower(qnn)
    except ValueError:
        assert circuit.parameters, "a small gate with no parameter always has a matrix"
        with pytest.raises(ValueError, match=r"exact|unsupported"):
            qh.circuits.to_qasm(qnn)
        return False
    qh.circuits.write(qnn, directory / "circuit.qasm")
    (read,) = qh.circuits.read(directory / "circuit.qasm")
    qh.circuits.write(qnn, directory / "circuit.qpy")
    (binary,) = qh.circuits.read(directory / "circuit.qpy")
    qh.save(qh.QuantumLayer(qnn), directory / "model.qh")
    routes = {
        "engine": compute_outputs(qnn),
        "Aer": compute_outputs(qnn, qh.Aer()),
        "QASM": compute_outputs(qh.QNN(read.circuit, read.inputs, read.weights, observables)),
        "QPY": compute_outputs(qh.QNN(binary.circuit, binary.inputs, binary.weights, observables)),
        "saved": compute_outputs(qh.load(directory / "model.qh").qnn),
    }
    for route, actual in routes.items():
        np.testing.assert_allclose(actual, expected, atol=1e-8, err_msg=route)
    return True


def generate_random_case(seed):
    """Generate a gate in up to three wrappers that Qiskit accepts, and its description."""
    rng = np.random.default_rng(seed)
    description = [rng.choice(list(LEAVES))]
    case = LEAVES[description[0]]()
    for _ in range(rng.integers(1, 4)):
        step = rng.choice(ODD_NAMES if rng.random() < 0.35 else list(WRAPPERS))
        with suppress(QiskitError, AttributeError, TypeError, IndexError, ValueError):
            wrapped = WRAPPERS[step](case) if step in WRAPPERS else nest_in_gate(case, str(step))
            if wrapped.operation.num_qubits <= 3:
                case, description = wrapped, [*description, step]
    return case, " > ".join(description)


def test_library_gates_match_exact_operator(tmp_path, subtests):
    rejected = set()
    for name, create_case in LEAVES.items():
        with subtests.test(name):
            rejected |= set() if is_accepted(create_case(), tmp_path) else {name}
    inexact = ("not commuting", "list")
    assert rejected == {name for name in LEAVES if name.startswith(inexact) and name.endswith("x")}


def test_random_compositions_match_exact_operator(tmp_path, subtests):
    accepted = 0
    for case, description in map(generate_random_case, range(50)):
        with subtests.test(description):
            accepted += is_accepted(case, tmp_path)
    assert accepted >= 38


@pytest.mark.parametrize("wrapper", ["control", "annotated control", "annotated inverse", "root"])
@pytest.mark.parametrize("leaf", ["not commuting, Lie, 0.9", "commuting, QDrift, 0.9", "almost cx"])
def test_modified_gate_is_not_approximated(tmp_path, leaf, wrapper):
    assert is_accepted(WRAPPERS[wrapper](nest_in_gate(LEAVES[leaf](), "block")), tmp_path)


@pytest.mark.parametrize(
    ("leaf", "wrapper"),
    [("commuting, Lie wrapped, x", "two annotated controls"), ("preparation", "inverse")],
)
def test_gates_that_qiskit_cannot_control_or_serialize_are_exact(tmp_path, leaf, wrapper):
    assert is_accepted(WRAPPERS[wrapper](LEAVES[leaf]()), tmp_path)


@pytest.mark.parametrize("name", ["measure", "reset", "barrier", "delay", "unitary", "rx", "x"])
def test_reserved_gate_name_does_not_change_semantics(tmp_path, name):
    case = nest_in_gate(LEAVES["rz(x)"](), name)
    assert is_accepted(case, tmp_path)
    assert is_accepted(WRAPPERS["annotated control"](case), tmp_path)


@pytest.mark.parametrize("suffix", [".qasm", ".qpy"])
def test_composite_named_measure_keeps_its_gates(tmp_path, suffix):
    inner, circuit = QuantumCircuit(1, name="measure"), QuantumCircuit(1)
    inner.x(0)
    circuit.append(inner, [0])
    assert compute_outputs(qh.QNN(circuit)) == pytest.approx([-1])
    assert qh.circuits.gate_counts(circuit)["gates_by_type"] == {"x": 1}
    qh.circuits.write(qh.QNN(circuit), path := tmp_path / f"circuit{suffix}")
    assert compute_outputs(*qh.circuits.read(path)) == pytest.approx([-1])


def test_inverted_evolution_is_not_trotterized():
    def build_qnn(time):
        case = operations.build_evolution_case(SparsePauliOp(["X", "Z"]), LieTrotter, time)
        circuit = QuantumCircuit(1)
        circuit.append(WRAPPERS["annotated inverse"](case).operation, [0])
        return qh.QNN(circuit, [X])

    assert compute_outputs(build_qnn(1)) == pytest.approx([np.cos(np.sqrt(2)) ** 2])
    assert compute_outputs(qh.circuits.without_entanglement(build_qnn(1))) == pytest.approx(
        compute_outputs(build_qnn(1))
    )
    with pytest.raises(ValueError, match="no exact circuit"):
        lower(build_qnn(X))


class RedefinedRXGate(library.RXGate):
    def _define(self):
        self.definition = QuantumCircuit(1)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (Gate("h", 1, []), "unsupported gate h"),
        (Gate("measure", 1, []), "unsupported gate measure"),
        (SetStatevector([0, 1]), "unsupported gate set_statevector"),
        (RedefinedRXGate(0.3), "RedefinedRXGate redefines a standard gate"),
    ],
)
def test_gate_with_standard_name_but_no_definition_is_rejected(operation, message):
    circuit = QuantumCircuit(1)
    circuit.append(operation, [0])
    with pytest.raises(ValueError, match=message):
        lower(qh.QNN(circuit))


def test_delays_and_snapshots_add_no_gates():
    circuit = QuantumCircuit(1)
    circuit.x(0)
    circuit.delay(10, 0)
    circuit.append(SaveStatevector(1), [0])
    assert [gate.name for gate in lower(qh.QNN(circuit)).gates] == ["x"]


def test_barriers_are_preserved_by_nesting_and_files(tmp_path):
    inner, circuit = QuantumCircuit(2), QuantumCircuit(3)
    inner.cx(0, 1)
    inner.barrier()
    circuit.h(1)
    circuit.append(inner, [2, 0])
    circuit.append(inner.to_instruction().inverse(annotated=True), [0, 1])
    qnn = qh.QNN(circuit)
    qh.save(qh.QuantumLayer(qnn), tmp_path / "model.qh")
    copies = [qnn, qh.load(tmp_path / "model.qh").qnn]
    for name in "circuit.qasm", "circuit.qpy":
        qh.circuits.write(qnn, tmp_path / name)
        copies += qh.circuits.read(tmp_path / name)
    for copy in copies:
        assert lower(copy).barriers == ((2, (2, 0)), (2, (0, 1)))
