"""Instructions that change no exact value, but determine which noise a circuit gets.

These are barriers, delays, initial resets, and the boundaries of each instruction that lowering
replaces by other gates. A noise model refers to such an instruction by its label or name.
"""

import math
import re
from numbers import Real
from typing import Any, NamedTuple

from qiskit.circuit import Delay, Gate, Instruction, QuantumCircuit

BOUNDARY = "boundary"
MARKER_NAMES = ("barrier", "delay", "reset", BOUNDARY)
CONDITIONAL = "if_else"
"""The name of a boundary for a condition on a qubit that was measured more than once."""


class Marker(NamedTuple):
    """An `operation` on `qubits`, before the gate with the index `position`, if any."""

    position: int
    qubits: tuple[int, ...]
    operation: Instruction


class Condition(NamedTuple):
    """The gate `gate_name` runs if the first `control_count` qubits were measured as `state`."""

    gate_name: str
    control_count: int
    state: int

    def format_name(self) -> str:
        """Return the `source_name` of the boundaries around the controlled gate."""
        return f"if {self.state:0{self.control_count}b}: {self.gate_name}"

    @classmethod
    def parse_name(cls, name: str) -> "Condition | None":
        """Invert `format_name`, or return None for any other `name`."""
        match = re.fullmatch(r"if ([01]+): (\w+)", name)
        return cls(match[2], len(match[1]), int(match[1], 2)) if match else None


class Boundary(Instruction):
    """The start or the end of the gates that replace one instruction of the user's circuit.

    Attributes:
        source_name: That instruction's name. This marker carries its label.
        source_width: Its qubit count, which includes the idle qubits that a Program omits.
        is_start: False for the end.
    """

    _directive = True

    def __init__(self, source_name: str, width: int, label: str | None, *, is_start: bool) -> None:
        super().__init__(BOUNDARY, width, 0, [], label=label)
        self.source_name, self.source_width, self.is_start = source_name, width, is_start

    def inverse(self, annotated: bool = False) -> "Boundary":
        """Return the opposite boundary without a label, since Qiskit's inverses have none."""
        result = self.copy()
        result.label, result.is_start = None, not self.is_start
        return result


class Block(Gate):
    """A composite gate from a file. Qiskit would expand it by `source_name`, if that were `name`.

    Args:
        source_name: The name of the gate that was saved.
        definition: Its instructions.
    """

    def __init__(self, source_name: str, definition: QuantumCircuit) -> None:
        super().__init__("block", definition.num_qubits, list(definition.parameters))
        self.source_name, self.definition = source_name, definition


def create_boundaries(operation: Any) -> tuple[Boundary, Boundary]:
    """Return the start and the end of `operation`."""
    name = operation.source_name if isinstance(operation, Block) else operation.name
    arguments = name, operation.num_qubits, getattr(operation, "label", None)
    return Boundary(*arguments, is_start=True), Boundary(*arguments, is_start=False)


def copy_delay(delay: Delay) -> Delay:
    """Copy `delay`, with a duration of NaN in place of a parameter or a stretch."""
    is_numeric = isinstance(delay.duration, Real)
    result = Delay(delay.duration, delay.unit) if is_numeric else Delay(math.nan, "s")
    result.label = delay.label
    return result


def check_delay_durations(circuit: QuantumCircuit) -> None:
    """Reject a `circuit` from `Program.to_circuit` that has a delay of unknown duration."""
    if any(math.isnan(item.operation.duration) for item in circuit.get_instructions("delay")):
        raise ValueError(
            "the noise of a delay depends on its duration, which must be a number, "
            "got a parameter or a stretch"
        )


def invert_circuit(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return the inverse of a `circuit` with markers, without its initial resets."""
    invertible = circuit.copy_empty_like()
    invertible.data = [item for item in circuit.data if item.name != "reset"]
    return invertible.inverse()
