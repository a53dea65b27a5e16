"""The random circuits of Basilewitsch et al. (arXiv:2411.19276), Eqs. 2 to 8."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from qiskit.circuit import ParameterVector

from qhybrid.circuits.building_blocks import (
    ENCODING_FUNCTIONS,
    assemble,
    encoding,
    entanglers,
    rotations,
)
from qhybrid.circuits.measurements import observables
from qhybrid.circuits.pairs import all_pairs, chain
from qhybrid.circuits.registry import Inputs, Qubits, Seed, builder, validate_arguments
from qhybrid.program.qnn import QNN

_ROTATIONS = ("rx", "ry", "rz")
_STRUCTURES = {"linear": chain, "all": all_pairs}


@dataclass(frozen=True)
class Block:
    """An encoding of one input per qubit, a trainable rotation of each qubit, and entanglers.

    Attributes:
        encoding_gate: "rx", "ry" or "rz".
        encoding_function: The function from an input to that gate's angle, as in `encoding`.
        rotation: The trainable gate: "rx", "ry" or "rz".
        entangler: "crx", "cry", "crz", or None for no two-qubit gates.
        structure: The entanglers' pairs: "linear" or "all".
    """

    encoding_gate: str
    encoding_function: str
    rotation: str
    entangler: str | None
    structure: str


@dataclass(frozen=True)
class Draw:
    """The sampled structure of a random circuit.

    Attributes:
        num_inputs: The number of features.
        num_qubits: The number of qubits.
        layers: The repetitions of all blocks, each with its own weights.
        hadamards: Whether each qubit begins with H.
        blocks: Each takes the next `num_qubits` inputs, the first of them on qubit 0.
        observable: The outputs, as in `observables`.
    """

    num_inputs: int
    num_qubits: int
    layers: int
    hadamards: bool
    blocks: tuple[Block, ...]
    observable: Literal["pauli", "ising"]

    def qnn(self, *, entangle: bool = True) -> QNN:
        """Build the QNN, with one output for each non-identity term of the observable.

        Args:
            entangle: False omits the two-qubit gates.
        """
        n, x = self.num_qubits, ParameterVector("x", self.num_inputs)
        layer = []
        for index, block in enumerate(self.blocks):
            features = x[index * n : (index + 1) * n]
            layer.append(encoding(n, [block.encoding_gate], features, block.encoding_function))
            layer.append(rotations(n, block.rotation))
            if block.entangler:
                layer.append(entanglers(n, block.entangler, _STRUCTURES[block.structure](n)))
        parts = [rotations(n, "h")] * self.hadamards + layer * self.layers
        return assemble(x, parts, observables(self.observable, n), entangle=entangle)

    @property
    def trainable(self) -> bool:
        """False if no weights can make the outputs depend on the inputs.

        That is the case if every encoding gate acts on the initial state, which is its eigenstate.
        """
        trivial_gate = "rx" if self.hadamards else "rz"
        has_left_initial_state = False
        for block in self.blocks * self.layers:
            if has_left_initial_state or block.encoding_gate != trivial_gate:
                return True
            # A control in |0> does nothing; one in |+> always picks up at least a phase.
            entangles = self.hadamards and block.entangler is not None and self.num_qubits > 1
            has_left_initial_state = block.rotation != trivial_gate or entangles
        return False

    def record(self) -> dict[str, Any]:
        """Return the structure and its counts as plain JSON values."""
        qnn = self.qnn()
        return asdict(self) | {
            "blocks": [asdict(block) for block in self.blocks],
            "trainable": self.trainable,
            "entangling_gates": qnn.circuit.num_nonlocal_gates(),
            "circuit_parameters": qnn.num_weights,
            "observable_parameters": qnn.num_observables + 1,
        }


@validate_arguments
def draw_pqc(num_inputs: Inputs = 4, seed: Seed = 0, *, max_qubits: Qubits = 16) -> Draw:
    """Sample a circuit's structure uniformly. An untrainable one is kept; see `Draw.trainable`.

    The width is one of 2, 4, 8, ... below `num_inputs`, or `num_inputs` itself, and at most
    `max_qubits`.

    Args:
        num_inputs: The number of features.
        seed: The seed of the random generator.
        max_qubits: The maximum number of qubits.
    """
    generator = np.random.default_rng(seed)

    def choose_uniformly[Choice](choices: Sequence[Choice]) -> Choice:
        return choices[int(generator.integers(len(choices)))]

    widths = [2**power for power in range(1, (num_inputs - 1).bit_length())] + [num_inputs]
    num_qubits = choose_uniformly([width for width in widths if width <= max_qubits] or [1])
    blocks = tuple(
        Block(
            encoding_gate=choose_uniformly(_ROTATIONS),
            encoding_function=choose_uniformly(list(ENCODING_FUNCTIONS)),
            rotation=choose_uniformly(_ROTATIONS),
            entangler=choose_uniformly([None, "crx", "cry", "crz"]),
            structure=choose_uniformly(list(_STRUCTURES)),
        )
        for _ in range(0, num_inputs, num_qubits)
    )
    layers, hadamards = choose_uniformly([1, 2, 3, 4]), choose_uniformly([False, True])
    return Draw(
        num_inputs, num_qubits, layers, hadamards, blocks, choose_uniformly(["pauli", "ising"])
    )


@builder
def random_pqc(
    num_inputs: Inputs = 4, seed: Seed = 0, *, max_qubits: Qubits = 16, entangle: bool = True
) -> QNN:
    """One of Basilewitsch et al.'s random circuits, chosen by a seed.

    Inputs lie in [-1, 1]. `draw_pqc` with the same arguments returns the sampled structure.

    Args:
        num_inputs: The number of features.
        seed: The seed of the random generator.
        max_qubits: The maximum number of qubits.
        entangle: False omits the two-qubit gates.
    """
    return draw_pqc(num_inputs, seed, max_qubits=max_qubits).qnn(entangle=entangle)
