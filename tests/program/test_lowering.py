import numpy as np
import pytest
import torch
from qiskit import transpile
from qiskit.circuit import Gate, Parameter, ParameterVector, QuantumCircuit, library
from qiskit.quantum_info import Operator, SparsePauliOp, random_clifford, random_unitary
from qiskit.transpiler import CouplingMap

import qhybrid as qh
from qhybrid.program import lower
from tests.support.random_circuits import (
    compute_reference_values,
    generate_random_observables,
    generate_random_qnn,
)

x, w = Parameter("x"), Parameter("w")


def compute_outputs(qnn, inputs, weights):
    layer = qh.QuantumLayer(qnn, np.array(weights, dtype=float))
    return layer(torch.tensor(inputs, dtype=torch.float64)).detach().numpy()


def build_composite_gate():
    inner = QuantumCircuit(2, global_phase=w)
    inner.rx(x, 0)
    inner.p(w, 1)
    inner.cx(1, 0)
    return inner.to_gate()


def build_perturbed_cx():
    circuit = QuantumCircuit(2)
    circuit.cx(0, 1)
    circuit.ryy(1e-6, 0, 1)
    return library.UnitaryGate(Operator(circuit))


def build_gate_named_rx():
    circuit = QuantumCircuit(1, name="rx")
    circuit.ry(x, 0)
    return circuit.to_gate()


OPERATIONS = {
    "composite": build_composite_gate,
    "controlled composite": lambda: build_composite_gate().control(1, annotated=False),
    "inverse composite": lambda: build_composite_gate().inverse(),
    "open control": lambda: library.CRYGate(x, ctrl_state=0),
    "annotated": lambda: library.RYGate(x * w).control(2, annotated=True),
    "mcx": lambda: library.MCXGate(3),
    "mcphase": lambda: library.MCPhaseGate(w, 3),
    "qft": lambda: library.QFTGate(3),
    "permutation": lambda: library.PermutationGate([2, 0, 1]),
    "clifford": lambda: random_clifford(3, seed=0),
    "four-qubit unitary": lambda: library.UnitaryGate(random_unitary(16, seed=0)),
    "unitary close to cx": build_perturbed_cx,
    "state preparation": lambda: library.StatePreparation([0.6, 0, 0, 0.8j]),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(8) ** 2)),
    "commuting evolution": lambda: library.PauliEvolutionGate(SparsePauliOp(["XX", "YY"]), x),
    "fixed evolution": lambda: library.PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"]), 0.9),
    "zz_feature_map": lambda: library.zz_feature_map(2).assign_parameters([x, w]),
    "global phase": lambda: library.GlobalPhaseGate(w),
    "named like a standard gate": build_gate_named_rx,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_equal_statevector(name):
    circuit = QuantumCircuit(4)
    for qubit in range(4):
        circuit.u(1 + qubit, 2 * qubit, 0.5, qubit)
    circuit.barrier()
    operation = OPERATIONS[name]()
    circuit.append(operation, [2, 0, 3, 1][: operation.num_qubits])
    qnn = qh.QNN(circuit, [x], [w], generate_random_observables(np.random.default_rng(0), 4))
    np.testing.assert_allclose(
        compute_outputs(qnn, [[0.3]], [1.1]),
        compute_reference_values(qnn, [[0.3]], [1.1]),
        atol=1e-10,
    )


def generate_random_expression(rng, depth):
    if depth == 0:
        return [x, w][rng.integers(2)]
    a, b = (
        generate_random_expression(rng, depth - 1),
        generate_random_expression(rng, rng.integers(depth)),
    )
    positive = 2 + b.sin()
    choices = [a + b, a - b, a * b, a / positive, 2 - a, a - 2, 3 / positive - a, -a, a / 3, 2**a]
    choices += [a**2, positive**a, abs(a), a.cos(), (a.sin() / 2).arcsin(), (a.cos() / 2).arccos()]
    choices += [a.arctan(), a.sin().tan(), a.cos().exp(), positive.log() * a, (a + 0.123).sign()]
    return choices[rng.integers(len(choices))]


@pytest.mark.slow
def test_random_expressions_match_qiskit_binding():
    rng = np.random.default_rng(0)
    for _ in range(40):
        circuit = QuantumCircuit(4)
        for qubit in range(4):
            circuit.ry(generate_random_expression(rng, 1 + qubit % 3), qubit)
        qnn = qh.QNN(circuit, [x], [w], ["IIIX", "IIXI", "IXII", "XIII"])
        inputs = [[0.3], [-0.7]]
        np.testing.assert_allclose(
            compute_outputs(qnn, inputs, [1.1]),
            compute_reference_values(qnn, inputs, [1.1]),
            atol=1e-10,
        )


def test_program_circuit_and_angles_reproduce_qnn():
    qnn = generate_random_qnn(0, 4, 30)
    program = lower(qnn)
    inputs, weights = torch.linspace(-0.9, 0.9, 6).double().view(2, 3), torch.arange(5.0).double()
    angles = qh.nn.angles.compute_slot_angles(program.angles, inputs, weights).numpy()
    circuit = program.to_circuit()
    bare = qh.QNN(circuit, circuit.parameters, [], program.observables)
    expected = compute_reference_values(qnn, inputs.numpy(), weights)
    np.testing.assert_allclose(compute_reference_values(bare, angles, []), expected, atol=1e-10)
    np.testing.assert_allclose(qh.Engine().run(program, angles), expected, atol=1e-10)


@pytest.mark.parametrize("names", [("x", "a"), ("a", "x")])
def test_parameter_order_follows_lists_not_names(names):
    feature, weight = map(Parameter, names)
    circuit = QuantumCircuit(1)
    circuit.ry(feature, 0)
    circuit.rz(weight, 0)
    assert compute_outputs(qh.QNN(circuit, [feature], [weight]), [0.3], [1.1]) == pytest.approx(
        np.cos(0.3)
    )


def test_qubit_zero_comes_first_and_final_measurements_are_ignored():
    circuit = QuantumCircuit(2)
    circuit.reset(0)
    circuit.x(0)
    circuit.measure_all()
    assert compute_outputs(qh.QNN(circuit), [], []) == pytest.approx([-1, 1])


@pytest.mark.parametrize("level", range(4))
def test_transpiled_circuit_lowers_to_active_qubits(level):
    qnn = qh.circuits.alam_classifier(4, 2)
    transpiled = transpile(
        qnn.circuit,
        basis_gates=["cz", "rz", "sx", "x"],
        coupling_map=CouplingMap.from_line(156),
        initial_layout=[110, 108, 111, 109],
        optimization_level=level,
        seed_transpiler=0,
    )
    inputs, weights = [[0.1, 0.5, 0.9, 1.3]], np.arange(qnn.num_weights)
    for observables in (None, ["IIXZ", "YIII"]):
        wide = qh.QNN(transpiled, qnn.inputs, qnn.weights, observables)
        narrow = qh.QNN(qnn.circuit, qnn.inputs, qnn.weights, observables)
        assert lower(wide).num_qubits == 4
        np.testing.assert_allclose(
            compute_outputs(wide, inputs, weights),
            compute_reference_values(narrow, inputs, weights),
            atol=1e-10,
        )


def measure_then_gate(circuit):
    circuit.measure(0, 0)
    circuit.h(0)


@pytest.mark.parametrize(
    ("append_gates", "message"),
    [
        (measure_then_gate, "mid-circuit measurement"),
        (lambda circuit: circuit.reset(0), "mid-circuit reset"),
        (lambda circuit: circuit.if_test((0, 1), QuantumCircuit(1), [0], []), "control flow"),
        (lambda circuit: circuit.append(Gate("mystery", 1, []), [0]), "unsupported gate mystery"),
        (lambda circuit: circuit.rx(np.nan, 0), "NaN"),
        (lambda circuit: circuit.rx(w, 0), "unassigned parameters: w"),
        (
            lambda c: c.append(library.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), x), [0]),
            "no exact circuit",
        ),
    ],
)
def test_invalid_circuit_error_names_cause(append_gates, message):
    circuit = QuantumCircuit(1, 1)
    circuit.ry(x, 0)
    append_gates(circuit)
    with pytest.raises(ValueError, match=message):
        qh.QuantumLayer(qh.QNN(circuit, [x]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [x]}, "listed twice"),
        ({"observables": "ZZ"}, "acts on 2 qubits, but the circuit has 1"),
        ({"observables": SparsePauliOp("Z", 1j)}, "not Hermitian"),
        ({"observables": "z"}, "must use I, X, Y and Z"),
        ({"observables": []}, "empty"),
    ],
)
def test_invalid_qnn_arguments_are_rejected(arguments, message):
    circuit = QuantumCircuit(1)
    circuit.ry(x, 0)
    with pytest.raises(ValueError, match=message):
        qh.QNN(circuit, [x], **arguments)


def test_qnn_is_isolated_from_circuit_mutation():
    circuit = QuantumCircuit(1)
    qnn = qh.QNN(circuit, ParameterVector("unused", 1), observables=["Z", SparsePauliOp("I", 3)])
    circuit.x(0)
    qnn.circuit.x(0)
    assert compute_outputs(qnn, [0.0], []) == pytest.approx([1, 3])
