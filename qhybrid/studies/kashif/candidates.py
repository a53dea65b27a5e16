"""The candidate networks of the threshold search."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import torch
from pydantic import PositiveInt

from qhybrid import circuits, models
from qhybrid.files.stored_names import stored_as
from qhybrid.flops import FlopCount, count_flops
from qhybrid.program.qnn import QNN
from qhybrid.spec import Spec


@stored_as("Candidate")
class Candidate(Spec):
    """A network architecture. To search other networks, subclass it and override `build`.

    Attributes:
        family: "classical", a circuit's name, or a distinct name for a subclass.
        shape: The hidden widths of a classical network, or `(qubits, layers)` of a circuit.
    """

    family: str
    shape: tuple[PositiveInt, ...]

    def __str__(self) -> str:
        return f"({','.join(map(str, self.shape))})"

    def build(self, features: int, classes: int, seed: int) -> torch.nn.Module:
        """Build the untrained network.

        Args:
            features: The number of inputs.
            classes: The number of output logits.
            seed: The seed of the initial weights.
        """
        if self.family == "classical":
            return models.dense(features, classes, self.shape, seed=seed)
        return models.hybrid_dense(
            features, classes, _get_circuit(self.family, *self.shape), seed=seed
        )

    def count(self, features: int, classes: int) -> FlopCount:
        """Count the network's FLOPs and parameters.

        Args:
            features: The number of inputs.
            classes: The number of output logits.
        """
        return count_flops(self.build(features, classes, 0), torch.zeros(features))


def classical_candidates(
    widths: Sequence[int] = (2, 4, 6, 8, 10), max_depth: int = 3
) -> list[Candidate]:
    """Return all dense networks of the given sizes. The defaults give the paper's 155.

    Args:
        widths: The possible widths of each hidden layer.
        max_depth: The maximum number of hidden layers.
    """
    shapes = (shape for depth in range(max_depth) for shape in product(widths, repeat=depth + 1))
    return [Candidate(family="classical", shape=shape) for shape in shapes]


def hybrid_candidates(
    circuit: str = "sel", qubits: Sequence[int] = (3, 4, 5), layers: Sequence[int] = range(1, 11)
) -> list[Candidate]:
    """Return networks with a circuit between two linear layers. The defaults give the paper's 30.

    Args:
        circuit: The name of the circuit.
        qubits: The possible qubit counts.
        layers: The possible layer counts.
    """
    return [Candidate(family=circuit, shape=shape) for shape in product(qubits, layers)]


@cache
def _get_circuit(name: str, qubits: int, layers: int) -> QNN:
    """Return a cached QNN, so that it is lowered once for all runs."""
    return circuits.build(name, num_qubits=qubits, layers=layers)
