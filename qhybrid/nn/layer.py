"""The quantum counterpart of `Linear`."""

import torch
from numpy.typing import ArrayLike

from qhybrid.files.stored_names import stored_as
from qhybrid.gradients import Gradient
from qhybrid.nn.functional import expectation
from qhybrid.nn.module import QuantumModule, create_weight
from qhybrid.program import lower
from qhybrid.program.backend import Backend
from qhybrid.program.qnn import QNN


@stored_as("QuantumLayer", "qnn")
class QuantumLayer(QuantumModule):
    """Maps `(..., num_inputs)` to a QNN's expectation values `(..., num_observables)`.

    Args:
        qnn: The circuit and its observables.
        initial_weights: The initial `weight`, `(num_weights,)`. Default: uniform in [0, 2 pi).
        seed: Seeds the default weights.
        backend: Where the circuit runs. Default: the built-in exact engine.
        gradient: The gradient method. Default: adjoint where possible, else parameter shift.
        trainable: Whether `weight` requires a gradient.
    """

    def __init__(
        self,
        qnn: QNN,
        initial_weights: ArrayLike | None = None,
        seed: int | None = None,
        backend: Backend | None = None,
        gradient: Gradient | None = None,
        *,
        trainable: bool = True,
    ) -> None:
        super().__init__(backend, gradient)
        self.program = lower(qnn)
        self.programs = (self.program,)
        self.qnn = qnn
        self.weight, self.origin = create_weight(
            (qnn.num_weights,), initial_weights, seed, trainable
        )

    def forward(self, inputs: torch.Tensor | None = None) -> torch.Tensor:
        """Compute the expectation values of each row.

        Args:
            inputs: `(..., num_inputs)`. A QNN without inputs needs none.

        Returns:
            `(..., num_observables)`, with the dtype and the device of `inputs`.
        """
        if inputs is None:
            inputs = self.weight.new_empty(0)
        return expectation(self.program, inputs, self.weight, self.backend, self.gradient)

    def extra_repr(self) -> str:
        """Format the sizes of the circuit for `repr`."""
        return repr(self.qnn)
