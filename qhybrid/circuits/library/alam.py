"""The filters and classifiers of Alam et al. (ICCAD 2021)."""

from typing import Annotated, Literal

from pydantic import Field
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit

from qhybrid.circuits import building_blocks
from qhybrid.circuits.building_blocks import assemble, entanglers, rotations
from qhybrid.circuits.library.sim_ansatz import sim_layer
from qhybrid.circuits.measurements import Measurement, observables
from qhybrid.circuits.pairs import ring
from qhybrid.circuits.registry import Inputs, Layers, Qubits, builder, validate_arguments
from qhybrid.program.qnn import QNN

Encoding = Annotated[int, Field(ge=1, le=6)]
SimNumber = Annotated[int, Field(ge=1, le=19)]
Ansatz = Literal["ring"] | SimNumber

_ENCODING_GATES = {
    1: ["rz"],
    2: ["rz", "rx"],
    3: ["rz", "rx", "rz"],
    4: ["rz", "rx"] * 2,
    5: ["ry"],
    6: ["rz", "rx"] * 4,
}


@builder
def alam_filter(
    num_qubits: Qubits = 4,
    layers: Layers = 3,
    *,
    num_inputs: Inputs | None = None,
    encoding: Encoding = 4,
    ansatz: Ansatz = "ring",
    measurement: Measurement = "z",
    reupload: bool = False,
    entangle: bool = True,
) -> QNN:
    """Alam et al.'s quanvolution filter: four inputs a qubit, then CRZ rings and RY.

    Args:
        num_qubits: The number of qubits.
        layers: The repetitions of the ansatz, each with its own weights.
        num_inputs: Default: as many as the encoding holds. The gate of a missing input is omitted.
        encoding: 1 to 6, which put 1, 2, 3, 4, 1 and 8 inputs on a qubit. Inputs are angles.
        ansatz: "ring" for the paper's layer, or the number of one of Sim et al.'s 19 circuits.
        measurement: See `observables`.
        reupload: Encode before every layer. Inputs beyond one encoding go to the next layers.
        entangle: False omits the two-qubit gates.
    """
    capacity = num_qubits * len(_ENCODING_GATES[encoding])
    x = ParameterVector("x", num_inputs or capacity)
    blocks = [x[start : start + capacity] for start in range(0, len(x), capacity)]
    if len(blocks) > (layers if reupload else 1):
        raise ValueError(
            f"encoding {encoding} holds {capacity} inputs on {num_qubits} qubits, got {len(x)}. "
            f"Use more qubits, or reupload=True with at least {len(blocks)} layers"
        )
    uploads = [_build_encoding(num_qubits, encoding, block) for block in blocks]
    first_layer, later_layer = (
        _build_layer(ansatz, num_qubits, first=True),
        _build_layer(ansatz, num_qubits, first=False),
    )
    parts = uploads[0] + first_layer
    for layer in range(1, layers):
        parts += uploads[layer % len(uploads)] + later_layer if reupload else later_layer
    return assemble(x, parts, observables(measurement, num_qubits), entangle=entangle)


@builder
def alam_classifier(
    num_qubits: Qubits = 10,
    layers: Layers = 3,
    *,
    num_inputs: Inputs | None = None,
    encoding: Encoding = 1,
    ansatz: Ansatz = "ring",
    measurement: Measurement = "z",
    reupload: bool = False,
    entangle: bool = True,
) -> QNN:
    """Alam et al.'s classifier: one input a qubit, then CRZ rings and RY.

    Args:
        num_qubits: The number of qubits.
        layers: The repetitions of the ansatz, each with its own weights.
        num_inputs: As for `alam_filter`.
        encoding: As for `alam_filter`. The default puts one input on a qubit.
        ansatz: As for `alam_filter`.
        measurement: See `observables`.
        reupload: As for `alam_filter`.
        entangle: False omits the two-qubit gates.
    """
    return alam_filter(**locals())


@validate_arguments
def sim_ansatz(number: SimNumber, num_qubits: Qubits = 4, layers: Layers = 1) -> QNN:
    """Build one of Sim et al.'s 19 circuits without an encoding, as their descriptors use it.

    Args:
        number: 1 to 19.
        num_qubits: The number of qubits.
        layers: The repetitions of the layer, each with its own weights.
    """
    later_layer = sim_layer(number, num_qubits, first=False)
    return assemble([], sim_layer(number, num_qubits) + later_layer * (layers - 1))


def _build_encoding(
    num_qubits: int, encoding: int, features: list[Parameter]
) -> list[QuantumCircuit]:
    angles = building_blocks.encoding(num_qubits, _ENCODING_GATES[encoding], features)
    return [angles] if encoding == 5 else [rotations(num_qubits, "h"), angles]


def _build_layer(ansatz: Ansatz, num_qubits: int, *, first: bool) -> list[QuantumCircuit]:
    if ansatz == "ring":
        return [entanglers(num_qubits, "crz", ring(num_qubits)), rotations(num_qubits, "ry")]
    return sim_layer(ansatz, num_qubits, first=first)
