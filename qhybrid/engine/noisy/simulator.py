"""A Program under noise, as one noisy circuit for each measurement basis."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import torch
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.providers import BackendV2
from qiskit_aer.noise import NoiseModel
from torch import Tensor

from qhybrid.devices.noise import NoisyPart
from qhybrid.devices.noise_model import insert_errors
from qhybrid.devices.noise_resolution import apply_device_noise
from qhybrid.devices.translation import translate_circuit
from qhybrid.engine.noisy.basis_simulator import BasisSimulator
from qhybrid.engine.noisy.transfer_matrices import build_transfer_matrices
from qhybrid.engine.simulator import get_batch_shape, iterate_groups, require_memory
from qhybrid.program import Program, Projectors
from qhybrid.program.markers import MARKER_NAMES
from qhybrid.program.measurement import Basis, group_measurement_bases


class NoisySimulator:
    """The `Simulator` under noise, for CPU tensors of either precision.

    Args:
        program: The gates and observables.
        noise: An Aer `NoiseModel`, or a device.

    Attributes:
        samplers: One simulator for each measurement basis, which also samples its shots.
    """

    def __init__(self, program: Program, noise: NoiseModel | BackendV2) -> None:
        self._num_outputs, self._projectors = program.num_observables, program.projectors
        table = _build_selection_table(self._projectors) if self._projectors else None
        bases = group_measurement_bases(program.observables)
        self.samplers = [
            BasisSimulator(
                build_transfer_matrices(*noisy_circuit), basis, program.angles, table=table
            )
            for basis, noisy_circuit in zip(
                bases, iterate_basis_circuits(program, bases, noise), strict=True
            )
        ]

    def forward(
        self, rows: Tensor, shared: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        """See `Simulator`. No final state is saved, since the backward pass needs all states."""
        group_values = [
            reduce(torch.add, (sampler.compute_values(*columns) for sampler in self.samplers))
            for columns in iterate_groups(rows, shared)
        ]
        # Autograd forbids changing in place a view made inside a Function, so this is a copy.
        values = torch.cat(group_values) if group_values else rows.new_empty(0)
        values = values.contiguous().resize_(*get_batch_shape(rows, shared)[3], self._num_outputs)
        # Rounding can leave a probability below 0.
        return values.clamp_(min=0) if self._projectors else values, None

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

        def add_basis_gradients(_: int, *tensors: Any) -> None:
            for sampler in self.samplers:
                sampler.add_gradients(*tensors)

        return accumulate_group_gradients(
            add_basis_gradients, rows, shared, grad_output, needs_row_grad, needs_shared_grad
        )

    def compute_harmonics(self, slot: int) -> tuple[float, int]:
        """Return the base frequency of the values in `slot`, and its number of harmonics."""
        by_basis = [
            [
                [dict(component).get(slot, 0.0) for component in series.components]
                for series in sampler.circuit
            ]
            for sampler in self.samplers
        ]
        # A value has the sums of the passes' frequencies.
        highest = max(sum(map(max, passes)) for passes in by_basis)
        frequencies = {
            frequency for passes in by_basis for component in passes for frequency in component
        }
        denominator = math.lcm(
            *(Fraction(component).limit_denominator(1024).denominator for component in frequencies)
        )
        return 1 / denominator, round(highest * denominator)


def accumulate_group_gradients(
    add_gradients: Callable[[int, Tensor, Tensor, Tensor, Tensor | None, Tensor | None], None],
    rows: Tensor,
    shared: Tensor,
    grad_output: Tensor,
    needs_row_grad: bool,
    needs_shared_grad: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """Run a `Simulator`'s backward pass by calling `add_gradients` for every group.

    It receives the group index, then the tensors that `BasisSimulator.add_gradients` takes.
    """
    groups, count, _, leading = get_batch_shape(rows, shared)
    grad_rows = rows.new_zeros(*leading, rows.shape[-1]) if needs_row_grad else None
    grad_shared = torch.zeros_like(shared) if needs_shared_grad else None
    if count and (rows.dim(), shared.dim()) == (2, 1):
        add_gradients(0, rows, shared, grad_output, grad_rows, grad_shared)
        return grad_rows, grad_shared
    grad_output = grad_output.reshape(groups, count, grad_output.shape[-1])
    for group, (group_rows, weights) in enumerate(iterate_groups(rows, shared) if count else ()):
        group_grad_rows = (
            None if grad_rows is None else grad_rows.view(groups, *group_rows.shape)[group]
        )
        group_grad_shared = (
            None if grad_shared is None else grad_shared.view(groups, len(weights))[group]
        )
        add_gradients(
            group, group_rows, weights, grad_output[group], group_grad_rows, group_grad_shared
        )
    return grad_rows, grad_shared


def _build_selection_table(projectors: Projectors) -> Tensor:
    """Return the one-hot table that selects each output from the outcomes."""
    qubit_count = len(projectors.qubits)
    required_bytes = 12 * len(projectors) << qubit_count
    require_memory(
        f"the outcomes of {qubit_count} qubits with noise", required_bytes, "Read fewer qubits"
    )
    outcomes = np.array(projectors.outcomes or range(2**qubit_count))
    return (
        torch.arange(2**qubit_count, device="cpu")[:, None] == torch.from_numpy(outcomes)
    ).double()


def iterate_basis_circuits(
    program: Program, bases: tuple[Basis, ...], noise: NoiseModel | BackendV2
) -> Iterator[tuple[list[NoisyPart], list[int], list[Parameter]]]:
    """Yield, for each basis, the parts, the measured classical bits and the slots' parameters."""
    if isinstance(noise, BackendV2):
        parts, slots, settings = apply_device_noise(program, noise)
        for bits, basis_angles in settings:
            yield [_bind_parameters(part, basis_angles) for part in parts], bits, slots
        return
    circuit = program.to_circuit(MARKER_NAMES)
    for basis in bases:
        part = insert_errors(
            translate_circuit(program, basis.append_measurements(circuit), noise), noise
        )
        yield [part], part.bits, list(circuit.parameters)


def _bind_parameters(part: NoisyPart, values: dict[Parameter, float]) -> NoisyPart:
    def bind_angle(angle: ParameterExpression) -> ParameterExpression:
        bindings = {
            parameter: values[parameter] for parameter in angle.parameters if parameter in values
        }
        return angle.bind(bindings) if bindings else angle

    return part._replace(angles=list(map(bind_angle, part.angles)))
