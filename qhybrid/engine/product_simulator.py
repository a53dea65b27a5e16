"""Simulation of a `Factorization`: the products of the factors, and the product rule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from qhybrid.engine.compiler.factorization import Factorization, get_factorization
from qhybrid.engine.simulator import Simulator
from qhybrid.program import Program
from qhybrid.program.caching import cache_weakly


def get_simulator(get_kernels: Callable[..., Any], program: Program, *arguments: Any) -> Any:
    """Return `get_kernels(program, *arguments)`, or its equivalent for a factored `program`.

    Args:
        get_kernels: `get_cpu_simulator` or `get_cuda_simulator`.
        program: A Program without noise.
        *arguments: The dtype and, for CUDA, the device.
    """
    if get_factorization(program) is None:
        return get_kernels(program, *arguments)
    return _get_product_simulator(program, get_kernels, *arguments)


@cache_weakly
def _get_product_simulator(
    program: Program, get_kernels: Callable[..., Any], *arguments: Any
) -> "ProductSimulator | None":
    factorization = get_factorization(program)
    assert factorization is not None
    kernels = get_kernels(factorization.program, *arguments)
    return kernels and ProductSimulator(kernels, program, factorization, *arguments)


class ProductSimulator:
    """The `Simulator` of `program`, given `kernels` for the Program of its `factorization`."""

    def __init__(
        self,
        kernels: Simulator,
        program: Program,
        factorization: Factorization,
        dtype: torch.dtype,
        device: torch.device | str = "cpu",
    ) -> None:
        outputs, coefficients, factors = zip(*factorization.products, strict=True)
        # Short rows are padded with the index of a column of ones.
        padding, width = factorization.program.num_observables, max(map(len, factors))
        indices = [row + [padding] * (width - len(row)) for row in factors]
        self._kernels = kernels
        self._outputs = torch.tensor(outputs, device=device)
        self._coefficients = torch.tensor(coefficients, dtype=dtype, device=device)
        self._indices = torch.tensor(indices, device=device)
        self._output_count = program.num_observables
        self._reads_probabilities = program.projectors is not None

    def forward(
        self, rows: Tensor, shared: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        """See `Simulator`."""
        values, _ = self._kernels.forward(rows, shared, False)
        terms = pad(values, (0, 1), value=1.0)[..., self._indices].prod(-1) * self._coefficients
        sums = values[..., : self._output_count].index_add(-1, self._outputs, terms)
        return sums.clamp_(0, 1) if self._reads_probabilities else sums, None

    def backward(
        self,
        rows: Tensor,
        shared: Tensor,
        states: Tensor | None,
        grad_output: Tensor,
        needs_row_grad: bool,
        needs_shared_grad: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """See `Simulator`."""
        values, states = self._kernels.forward(rows, shared, True)
        factors = pad(values, (0, 1), value=1.0)[..., self._indices]
        # The product of the other factors, without dividing by one that may be zero.
        prefixes = pad(factors[..., :-1], (1, 0), value=1.0).cumprod(-1)
        suffixes = pad(factors[..., 1:], (0, 1), value=1.0).flip(-1).cumprod(-1).flip(-1)
        grad_factors = (
            (grad_output[..., self._outputs] * self._coefficients)[..., None] * prefixes * suffixes
        )
        grad_values = pad(grad_output, (0, values.shape[-1] + 1 - self._output_count))
        grad_values.index_add_(-1, self._indices.flatten(), grad_factors.flatten(-2))
        grad_values = grad_values[..., :-1].contiguous()
        return self._kernels.backward(
            rows, shared, states, grad_values, needs_row_grad, needs_shared_grad
        )
