"""Encodings, rotations and entanglers as plain circuits, and their assembly into a QNN."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count

from qiskit.circuit import Gate, Parameter, ParameterExpression, ParameterVector, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping

from qhybrid.circuits.analysis.gate_counts import extract_elementary_gates
from qhybrid.program.amplitudes import AmplitudeEncoding, is_encoding
from qhybrid.program.limits import check_gates
from qhybrid.program.qnn import QNN, Outputs

MAX_GATES = 200_000

# The angle that encodes a feature. A trainable function creates its weight by calling `phi`.
ENCODING_FUNCTIONS: dict[str, Callable[[Parameter, Callable], ParameterExpression]] = {
    "x": lambda x, phi: x,
    "arccos(x)": lambda x, phi: x.arccos(),
    "x+phi": lambda x, phi: x + phi(),
    "x*phi": lambda x, phi: x * phi(),
    "arccos(x)*phi": lambda x, phi: x.arccos() * phi(),
}
_STANDARD_GATES = get_standard_gate_name_mapping()


def encoding(
    num_qubits: int,
    gates: Sequence[str],
    features: Sequence[Parameter],
    function: str = "x",
) -> QuantumCircuit:
    """Build an angle encoding. With k `gates`, qubit q takes features `q k` to `q k + k - 1`.

    The gate of a missing feature is omitted.

    Args:
        num_qubits: The number of qubits.
        gates: Names of one-qubit rotations, such as `ry`, in time order.
        features: The parameters to encode.
        function: The angle: `x`, `arccos(x)`, `x+phi`, `x*phi` or `arccos(x)*phi`, where `phi` is a
            new weight.
    """
    if len(features) > num_qubits * len(gates):
        raise ValueError(
            f"{num_qubits} qubits hold at most {num_qubits * len(gates)} inputs in this encoding, "
            f"got {len(features)}"
        )
    if function not in ENCODING_FUNCTIONS:
        raise ValueError(f"function must be one of {list(ENCODING_FUNCTIONS)}, got {function!r}")
    circuit, create_weight = QuantumCircuit(num_qubits), _create_weight_factory()
    for index, feature in enumerate(features):
        qubit, position = divmod(index, len(gates))
        getattr(circuit, gates[position])(
            ENCODING_FUNCTIONS[function](feature, create_weight), qubit
        )
    return circuit


def amplitude_encoding(num_qubits: int, features: Sequence[Parameter]) -> QuantumCircuit:
    """Build an encoding in which normalized feature `i` is the amplitude of basis state `i`.

    Qubit 0 is the lowest bit of `i`. Missing features are zeros, and a row of zeros gives
    `|0...0>`. It must come before all other gates on its qubits.

    Args:
        num_qubits: The number of qubits.
        features: Up to `2**num_qubits` parameters, expressions or real numbers.
    """
    check_gates(2 * 2**num_qubits, MAX_GATES)
    if len(features) > 2**num_qubits:
        raise ValueError(
            f"{num_qubits} qubits hold at most {2**num_qubits} amplitudes, got {len(features)}"
        )
    circuit, zeros = QuantumCircuit(num_qubits), [0.0] * (2**num_qubits - len(features))
    circuit.append(AmplitudeEncoding([*features, *zeros]), circuit.qubits)
    return circuit


def rotations(num_qubits: int, *gates: str, qubits: Iterable[int] | None = None) -> QuantumCircuit:
    """Build the same gates on each qubit, with a new weight for each angle.

    Args:
        num_qubits: The number of qubits.
        *gates: Names of standard one-qubit gates, in time order.
        qubits: The qubits that they act on. Default: all.
    """
    qubits = range(num_qubits) if qubits is None else qubits
    return _build_layer(num_qubits, ((gate, (qubit,)) for qubit in qubits for gate in gates))


def entanglers(
    num_qubits: int, gate: str | Gate, pairs: Iterable[tuple[int, int]]
) -> QuantumCircuit:
    """Build a two-qubit gate on each (control, target) pair.

    Args:
        num_qubits: The number of qubits.
        gate: A standard gate's name, which gets a new weight for each angle, or a gate instance.
        pairs: In time order, as the functions of `qhybrid.circuits.pairs` return them.
    """
    return _build_layer(num_qubits, ((gate, pair) for pair in pairs))


def assemble(
    inputs: Iterable[Parameter],
    pieces: Sequence[QuantumCircuit],
    observables: Outputs = None,
    *,
    entangle: bool = True,
) -> QNN:
    """Compose circuits in time order. Every parameter outside `inputs` becomes a weight.

    A piece that is listed several times gets new weights each time, and the same inputs. Weights
    are numbered piece by piece, in order of first use.

    Args:
        inputs: The parameters that take features, in the order of the feature columns.
        pieces: The circuits. Qubit i of each is qubit i of the whole.
        observables: As for `QNN`.
        entangle: False omits the multi-qubit gates, and the weights that only they use.
    """
    if not pieces:
        raise ValueError("pieces is empty; a QNN needs at least one circuit")
    check_gates(sum(len(piece.data) for piece in pieces), MAX_GATES)
    if not entangle:
        pieces = [_keep_single_qubit_gates(piece) for piece in pieces]
    inputs = list(inputs)
    input_set = set(inputs)
    weights_by_piece = [
        [p for p in _sort_parameters_by_first_use(piece) if p not in input_set] for piece in pieces
    ]
    weights = ParameterVector("w", sum(map(len, weights_by_piece)))
    unused_weights = iter(weights)
    circuit = QuantumCircuit(max(piece.num_qubits for piece in pieces))
    for piece, parameters in zip(pieces, weights_by_piece, strict=True):
        renamed = piece.assign_parameters(
            {parameter: next(unused_weights) for parameter in parameters}
        )
        circuit.compose(renamed, inplace=True, copy=False)
    return QNN(circuit, inputs, weights, observables)


def without_entanglement(qnn: QNN) -> QNN:
    """Return the QNN without its multi-qubit gates and the weights that only they use.

    Args:
        qnn: Any QNN. Its composite gates are expanded first. An amplitude encoding is kept.
    """
    circuit = _keep_single_qubit_gates(qnn.circuit)
    used = set(circuit.parameters)
    return QNN(circuit, qnn.inputs, [w for w in qnn.weights if w in used], qnn.observables)


def _keep_single_qubit_gates(circuit: QuantumCircuit) -> QuantumCircuit:
    # A gate conditioned on a measured qubit correlates the two, as a controlled gate does.
    gates = (
        gate
        for gate in extract_elementary_gates(circuit).data
        if (len(gate.qubits) == 1 and not gate.clbits) or is_encoding(gate.operation)
    )
    return QuantumCircuit.from_instructions(gates, qubits=circuit.qubits)


def _sort_parameters_by_first_use(circuit: QuantumCircuit) -> list[Parameter]:
    rank = {parameter: index for index, parameter in enumerate(circuit.parameters)}
    used = (
        parameter
        for instruction in circuit.data
        for angle in instruction.params
        for parameter in sorted(getattr(angle, "parameters", ()), key=rank.__getitem__)
    )
    return list(dict.fromkeys([*used, *rank]))


def _create_weight_factory() -> Callable[[], Parameter]:
    counter = count()
    return lambda: Parameter(f"theta{next(counter)}")


def _build_layer(
    num_qubits: int, gates: Iterable[tuple[str | Gate, tuple[int, ...]]]
) -> QuantumCircuit:
    circuit, create_weight = QuantumCircuit(num_qubits), _create_weight_factory()
    for gate, qubits in gates:
        if isinstance(gate, Gate):
            circuit.append(gate, qubits)
        elif gate in _STANDARD_GATES and _STANDARD_GATES[gate].num_qubits == len(qubits):
            getattr(circuit, gate)(
                *(create_weight() for _ in _STANDARD_GATES[gate].params), *qubits
            )
        else:
            raise ValueError(f"{gate!r} is not a standard Qiskit gate on {len(qubits)} qubit(s)")
    return circuit
