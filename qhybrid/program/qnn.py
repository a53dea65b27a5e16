"""The description of a quantum neural network."""

import html
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Pauli, SparsePauliOp

from qhybrid.program.limits import check_circuit
from qhybrid.program.probabilities import Probabilities, Projectors, build_z_observables

type Observable = str | Pauli | SparsePauliOp
type Outputs = Observable | Iterable[Observable] | Probabilities | None
_OBSERVABLE_TYPES = (str, Pauli, SparsePauliOp)

# Limits of the HTML representation in a notebook.
_MAX_SHOWN_ITEMS = 8
_MAX_SHOWN_QUBITS = 32
_MAX_SHOWN_GATES = 500


class QNN:
    """A circuit, the roles of its parameters, and what is measured. Immutable.

    Args:
        circuit: A unitary circuit. Final measurements are ignored, and a gate conditioned on one
            is a controlled gate. Barriers change no exact value, and on a device nothing is
            optimized across them.
        inputs: The parameters that take features, in the order of the feature columns.
        weights: The parameters that are trained, in the order of the weight vector.
        observables: Pauli strings or Hermitian `SparsePauliOp`s in Qiskit's bit order, one for
            each output. The default is Z on each qubit, qubit 0 first. On a transpiled circuit,
            the default and any observable of the original width follow the circuit's layout.
            `Probabilities` gives one output for each outcome instead.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        inputs: Parameter | Iterable[Parameter] | None = (),
        weights: Parameter | Iterable[Parameter] | None = (),
        observables: Outputs = None,
    ) -> None:
        if not isinstance(circuit, QuantumCircuit):
            raise TypeError(f"circuit must be a QuantumCircuit, got {type(circuit).__name__}")
        check_circuit(circuit)
        self._circuit = circuit.copy()
        self._inputs = _validate_parameters("inputs", inputs)
        self._weights = _validate_parameters("weights", weights)
        _check_roles(circuit, self._inputs + self._weights)
        self._observables = _build_observables(circuit, observables)

    @property
    def circuit(self) -> QuantumCircuit:
        """A copy of the circuit."""
        return self._circuit.copy()

    @property
    def inputs(self) -> tuple[Parameter, ...]:
        """The parameters that take features, in the order of the feature columns."""
        return self._inputs

    @property
    def weights(self) -> tuple[Parameter, ...]:
        """The parameters that are trained, in the order of the weight vector."""
        return self._weights

    @property
    def observables(self) -> Sequence[SparsePauliOp]:
        """Copies of the observables, each as wide as the circuit; or `Projectors`."""
        if isinstance(self._observables, Projectors):
            return self._observables
        return tuple(observable.copy() for observable in self._observables)

    @property
    def num_qubits(self) -> int:
        """The circuit's width, idle qubits included."""
        return self._circuit.num_qubits

    @property
    def num_inputs(self) -> int:
        """The number of feature columns."""
        return len(self._inputs)

    @property
    def num_weights(self) -> int:
        """The length of the weight vector."""
        return len(self._weights)

    @property
    def num_observables(self) -> int:
        """The number of outputs."""
        return len(self._observables)

    def draw(self, output: str = "text", **options: Any) -> Any:
        """Draw the circuit, with qubit 0 at the top.

        Args:
            output: "text", "mpl", "latex" or "latex_source".
            **options: Further arguments of `QuantumCircuit.draw`, such as `fold` or `filename`.
        """
        return self._circuit.draw(output, **options)

    def _repr_html_(self) -> str:
        lines = [
            repr(self),
            f"inputs:  {_format_list(self._inputs, str)}",
            f"weights: {_format_list(self._weights, str)}",
            f"outputs: {_format_outputs(self._observables)}",
        ]
        if self.num_qubits > _MAX_SHOWN_QUBITS or len(self._circuit) > _MAX_SHOWN_GATES:
            lines.append(f"{len(self._circuit):,} operations; draw() shows them")
        else:
            lines.append(str(self.draw(fold=-1)))
        text = html.escape("\n".join(lines))
        return f'<pre style="line-height: 1.1; white-space: pre; overflow-x: auto">{text}</pre>'

    def __deepcopy__(self, memo: dict) -> "QNN":
        return self

    def __repr__(self) -> str:
        return (
            f"QNN(qubits={self.num_qubits}, inputs={self.num_inputs}, "
            f"weights={self.num_weights}, observables={self.num_observables})"
        )


def get_final_layout(circuit: QuantumCircuit) -> list[int]:
    """Return the final index of each original qubit in the possibly transpiled `circuit`."""
    return circuit.layout.final_index_layout() if circuit.layout else [*range(circuit.num_qubits)]


def _format_list(
    items: Sequence[Any], format_item: Callable[[Any], str], separator: str = ", "
) -> str:
    shown = [format_item(item) for item in items[:_MAX_SHOWN_ITEMS]]
    if len(items) > len(shown):
        shown.append(f"... ({len(items):,} in all)")
    return separator.join(shown) or "none"


def _format_outputs(observables: Sequence[SparsePauliOp]) -> str:
    if not isinstance(observables, Projectors):
        return _format_list(observables, _format_observable)
    outcomes = _format_list(observables.outcomes or range(len(observables)), str)
    return f"probabilities of outcomes {outcomes} on qubits {_format_list(observables.qubits, str)}"


def _format_observable(observable: SparsePauliOp) -> str:
    """Format `observable` with a qubit index after each Pauli, as in `Z0 + 0.5 X0 Y2`."""

    def format_term(term: tuple[str, list[int], complex]) -> str:
        paulis, qubits, coefficient = term
        factors = [f"{pauli}{qubit}" for pauli, qubit in zip(paulis, qubits, strict=True)]
        return " ".join(
            factors if factors and coefficient == 1 else [f"{coefficient.real:g}", *factors]
        )

    return _format_list(observable.to_sparse_list(), format_term, " + ").replace("+ -", "- ")


def _validate_parameters(
    role: str, argument: Parameter | Iterable[Parameter] | None
) -> tuple[Parameter, ...]:
    if isinstance(argument, set | frozenset):
        raise TypeError(f"{role} must have an order; pass a list, not a set")
    if argument is None:
        return ()
    parameters = tuple(argument) if isinstance(argument, Iterable) else (argument,)
    for parameter in parameters:
        if not isinstance(parameter, Parameter):
            raise TypeError(f"{role} must contain Qiskit Parameters, got {parameter!r}")
    return parameters


def _check_roles(circuit: QuantumCircuit, listed: tuple[Parameter, ...]) -> None:
    counts = Counter(listed)
    if repeated := [parameter.name for parameter, count in counts.items() if count > 1]:
        raise ValueError(f"parameters listed twice in inputs and weights: {', '.join(repeated)}")
    if unassigned := [p.name for p in circuit.parameters if p not in counts]:
        raise ValueError(
            f"unassigned parameters: {', '.join(unassigned)}. "
            "List each in inputs or weights, or bind it to a number"
        )


def _build_observables(circuit: QuantumCircuit, outputs: Outputs) -> Sequence[SparsePauliOp]:
    width = circuit.num_qubits
    if width == 0:
        raise ValueError("circuit must have at least one qubit, but it has no qubits")
    layout = get_final_layout(circuit)
    if isinstance(outputs, Projectors) and outputs.num_qubits == len(layout) != width:
        return Projectors(width, tuple(layout[qubit] for qubit in outputs.qubits), outputs.outcomes)
    if isinstance(outputs, Probabilities | Projectors):
        return Projectors(width, outputs.qubits or tuple(layout), outputs.outcomes)
    if outputs is None:
        return build_z_observables(layout, width)

    observables = []
    for index, item in enumerate([outputs] if isinstance(outputs, _OBSERVABLE_TYPES) else outputs):
        if not isinstance(item, _OBSERVABLE_TYPES):
            raise TypeError(
                f"observable {index} must be a Pauli string or a SparsePauliOp, got {item!r}"
            )
        try:
            observable = SparsePauliOp(item)
        except QiskitError as error:
            raise ValueError(f"observable {index} must use I, X, Y and Z, got {item!r}") from error
        if observable.num_qubits != width:
            if observable.num_qubits != len(layout):
                raise ValueError(
                    f"observable {index} acts on {observable.num_qubits} qubits, "
                    f"but the circuit has {len(layout)}"
                )
            observable = observable.apply_layout(layout, width)
        observables.append(_validate_hermitian(index, observable))
    if not observables:
        raise ValueError("observables is empty; pass None for Z on each qubit")
    return tuple(observables)


def _validate_hermitian(index: int, observable: SparsePauliOp) -> SparsePauliOp:
    if observable.coeffs.dtype == object or not np.isfinite(observable.coeffs).all():
        raise ValueError(
            f"observable {index} must have finite numbers as coefficients, got {observable.coeffs}"
        )
    observable = observable.simplify(atol=0, rtol=0)
    if np.abs(observable.coeffs.imag).max() > 1e-12 * np.abs(observable.coeffs).max():
        raise ValueError(f"observable {index} is not Hermitian: it has complex coefficients")
    return SparsePauliOp(observable.paulis, observable.coeffs.real)
