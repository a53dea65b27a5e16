"""Fidelity kernels: the squared overlap between the states of two samples."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import torch
from numpy.typing import ArrayLike
from qiskit.circuit import Gate, ParameterVector, QuantumCircuit
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qhybrid.engine import Engine
from qhybrid.engine.simulator import require_memory
from qhybrid.files.stored_names import stored_as
from qhybrid.gradients import Adjoint, Gradient
from qhybrid.nn.amplitudes import EncodedAmplitudes, find_differentiated_encodings
from qhybrid.nn.angles import compute_columns, create_invalid_angle_error
from qhybrid.nn.functional import expectation, run_program
from qhybrid.nn.module import QuantumModule, create_weight
from qhybrid.nn.states import require_pure_state, statevectors
from qhybrid.nn.torch_internals import is_batched, is_in_transform, may_require_grad, run_eagerly
from qhybrid.program import QNN, Probabilities, Program, lower
from qhybrid.program.backend import Backend
from qhybrid.program.caching import cache_weakly
from qhybrid.program.markers import MARKER_NAMES, invert_circuit

if TYPE_CHECKING:
    from qhybrid.runtime import Cost, Runtime

_MAX_BLOCK_BYTES = 2**27
_MAX_BLOCK_ROWS = 2048
_EXACT_ENGINE_IDENTITY = Engine().identity()


@stored_as("FidelityKernel")
class FidelityKernel(QuantumModule):
    """The kernel `|<state(x)|state(y)>|**2` of a feature map, whose weights can be trained.

    The exact engine multiplies batches of statevectors. Any other backend runs a compute-uncompute
    circuit for each distinct pair of rows, and measures the probability that all qubits are 0.

    Args:
        qnn: The feature map. Its observables are ignored.
        initial_weights: The initial `weight`, `(num_weights,)`. Default: uniform in [0, 2 pi).
        seed: Seeds the default weights.
        backend: Where the circuits run. Default: the built-in exact engine.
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
        lower(qnn)
        require_pure_state(qnn)
        self.qnn = qnn
        self.weight, self.origin = create_weight(
            (qnn.num_weights,), initial_weights, seed, trainable
        )
        # Without weights, the matrix should convert to NumPy without `detach`.
        self.weight.requires_grad_(trainable and qnn.num_weights > 0)

    @property
    def programs(self) -> tuple[Program, ...]:  # type: ignore[override]
        """The compute-uncompute circuit of a pair of rows, which a device runs."""
        return (_build_pair_program(self.qnn),)

    def forward(self, left: Tensor, right: Tensor | None = None) -> Tensor:
        """Compute the kernel matrix.

        Args:
            left: `(n, num_inputs)`.
            right: `(m, num_inputs)`. Default: `left`, which halves the work.

        Returns:
            `(n, m)`, with the dtype and the device of `left`.
        """
        return compute_fidelities(self.qnn, left, right, self.weight, self.backend, self.gradient)

    def estimate_cost(
        self, runtime: "Runtime", left: Tensor, right: Tensor | None = None
    ) -> "Cost":
        """Estimate the cost of one matrix without gradients, submitting nothing.

        Args:
            runtime: A `qh.Runtime`.
            left: `(n, num_inputs)`.
            right: `(m, num_inputs)`. Default: `left`.
        """
        return estimate_matrix_cost(
            runtime, partial(compute_fidelities, self.qnn, left, right, self.weight)
        )

    def to_saved(self) -> dict[str, Any]:
        """Serialize the feature map and the weights for `qh.save`, without the backend."""
        weight = self.weight
        return {"qnn": self.qnn, "weight": weight.detach().cpu(), "trainable": weight.requires_grad}

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        """Rebuild a kernel, on the engine.

        Args:
            saved: A result of `to_saved`.
        """
        kernel = cls(saved["qnn"], saved["weight"], trainable=bool(saved["trainable"]))
        return kernel.to(saved["weight"].dtype)  # The constructor widens half precision.

    def extra_repr(self) -> str:
        """Format the sizes of the feature map for `repr`."""
        return repr(self.qnn)


def estimate_matrix_cost(runtime: "Runtime", compute_matrix: Callable[[Any], Any]) -> "Cost":
    """Estimate what `compute_matrix(runtime)` would submit."""
    from qhybrid.nn.cost import estimate_cost

    class Matrix(QuantumModule):
        def forward(self) -> Any:
            return compute_matrix(self.backend)

    return estimate_cost(Matrix(), None, runtime, training=False)


def is_exact_engine(backend: Backend | None) -> bool:
    """Return whether `backend` is the noiseless engine without shots."""
    return backend is None or (
        backend.get_capabilities().has_exact_states and backend.identity() == _EXACT_ENGINE_IDENTITY
    )


@run_eagerly
def compute_fidelities(
    qnn: QNN,
    left: Tensor,
    right: Tensor | None,
    weights: Tensor,
    backend: Backend | None = None,
    gradient: Gradient | None = None,
    *,
    run_equal_rows: bool = False,
) -> Tensor:
    """Compute the matrix of `FidelityKernel`. Equal rows give 1, unless `run_equal_rows` is set."""
    for rows in (left,) if right is None else (left, right):
        if not isinstance(rows, Tensor) or not rows.is_floating_point():
            received = rows.dtype if isinstance(rows, Tensor) else type(rows).__name__
            raise TypeError(f"a kernel takes floating-point tensors, got {received}")
        if rows.dim() != 2 or rows.shape[1] != qnn.num_inputs:
            raise ValueError(
                f"a kernel takes the shape (rows, {qnn.num_inputs}), got {tuple(rows.shape)}"
            )
    right = None if right is None or right is left else right.to(left)
    if not len(left) or (right is not None and not len(right)):
        return left.new_empty(len(left), len(left if right is None else right))
    if is_exact_engine(backend) and (gradient is None or type(gradient) is Adjoint):
        return _compute_from_states(_remove_idle_qubits(qnn) or qnn, left, right, weights).to(
            left.dtype
        )
    backend = backend or Engine()
    run_pairs = partial(_run_pairs, qnn, backend=backend, gradient=gradient)
    merge_rows = not backend.get_capabilities().request_policy.prices_upper_bound
    return _compute_from_pairs(
        lower(qnn), left, right, weights, run_pairs, run_equal_rows, merge_rows
    )


def _compute_from_states(qnn: QNN, left: Tensor, right: Tensor | None, weights: Tensor) -> Tensor:
    """Compute the matrix blockwise, so that either pass holds the states of only two blocks."""
    state_bytes = 2 * left.element_size() << qnn.num_qubits
    if state_bytes > _MAX_BLOCK_BYTES:
        remedy = "Use fewer qubits, or run on a device"
        require_memory(f"{qnn.num_qubits} qubits", 4 * state_bytes, remedy)
    block_size = max(1, min(_MAX_BLOCK_BYTES // state_bytes, _MAX_BLOCK_ROWS))
    compute_states = partial(statevectors, qnn, weights=weights)
    if right is not None and len(left) + len(right) <= block_size:
        return _compute_overlaps(
            *compute_states(torch.cat([left, right])).split([len(left), len(right)])
        )
    if right is None and len(left) <= block_size:
        return _compute_gram_matrix(compute_states(left))

    def compute_block(states: Tensor, others: Tensor) -> Tensor:
        return _compute_overlaps(states, compute_states(others))

    def compute_strip(rows: Tensor, others: Tensor) -> Tensor:
        states = compute_states(rows)
        blocks = [
            _call_with_recomputation(compute_block, states, other_block)
            for other_block in others.split(block_size)
            if len(other_block)
        ]
        return torch.cat([_compute_gram_matrix(states), *blocks] if right is None else blocks, 1)

    matrix = left.new_empty(len(left), len(left if right is None else right))
    for start in range(0, len(left), block_size):
        block_rows, later_rows = slice(start, start + block_size), slice(start + block_size, None)
        if right is None:
            matrix[block_rows, start:] = values = _call_with_recomputation(
                compute_strip, left[block_rows], left[later_rows]
            )
            matrix[later_rows, block_rows] = values[:, block_size:].T
        else:
            matrix[block_rows] = _call_with_recomputation(compute_strip, left[block_rows], right)
    return matrix


@cache_weakly
def _remove_idle_qubits(qnn: QNN) -> QNN | None:
    """Restrict a transpiled feature map to its active qubits, routing ancillas included.

    Returns None for any other `qnn`, since a cached result must not refer to its key.
    """
    circuit = qnn.circuit
    if not circuit.layout or circuit.has_control_flow_op():
        return None
    active_qubits = [circuit.qubits[index] for index in lower(qnn).qubits]
    gates = [item for item in circuit.data if isinstance(item.operation, Gate)]
    return QNN(
        QuantumCircuit.from_instructions(gates, qubits=active_qubits), qnn.inputs, qnn.weights
    )


def _call_with_recomputation(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """Call `function` with activation checkpointing: the backward pass recomputes intermediates."""
    if is_in_transform() or not torch.is_grad_enabled():
        return function(*arguments)
    return checkpoint(function, *arguments, use_reentrant=False, preserve_rng_state=False)


def _compute_overlaps(left: Tensor, right: Tensor) -> Tensor:
    real, imaginary = torch.view_as_real(left @ right.mH).unbind(-1)
    return torch.addcmul(real * real, imaginary, imaginary)


def _compute_gram_matrix(states: Tensor) -> Tensor:
    """Compute all overlaps of `states`: exactly symmetric, with exact ones on the diagonal."""
    # Strips that start at the diagonal skip most of the lower half.
    strip_height = max(-(-len(states) // 6), 2**16 // states.shape[1], 1)
    if len(states) <= strip_height:
        upper = _compute_overlaps(states, states).triu(1)
    else:
        strips = [
            torch.nn.functional.pad(
                _compute_overlaps(states[top : top + strip_height], states[top:]), (top, 0)
            )
            for top in range(0, len(states), strip_height)
        ]
        upper = torch.cat(strips).triu(1)
    return upper + upper.T + torch.eye(len(upper), dtype=upper.dtype, device=upper.device)


def _compute_from_pairs(
    program: Program,
    left: Tensor,
    right: Tensor | None,
    weights: Tensor,
    run_pairs: Callable[[Tensor, Tensor, Tensor], Tensor],
    run_equal_rows: bool,
    merge_rows: bool,
) -> Tensor:
    """Run all distinct pairs in one call, so that a budget is checked for the whole matrix."""
    inputs = left if right is None else torch.cat([left, right])
    representatives = torch.arange(len(inputs), device=inputs.device)
    columns = compute_columns(program.angles, inputs, weights.to(inputs))
    if not (is_in_transform() or all(tensor.isfinite().all() for tensor in (inputs, *columns))):
        raise create_invalid_angle_error(program.angles, inputs, weights)
    # Equal rows that require gradients cannot be merged, and `vmap` forbids comparing them.
    keeps_duplicates = is_batched(inputs) or (torch.is_grad_enabled() and may_require_grad(inputs))
    if merge_rows and inputs.shape[1] and not keeps_duplicates:
        _, unique_indices = inputs.unique(dim=0, return_inverse=True)
        representatives = representatives.scatter_reduce(
            0, unique_indices, representatives, "amin", include_self=False
        )[unique_indices]
    row_indices, column_indices = (
        representatives[: len(left), None],
        representatives if right is None else representatives[len(left) :],
    )
    pair_codes = torch.minimum(row_indices, column_indices) * len(inputs) + torch.maximum(
        row_indices, column_indices
    )
    pairs, pair_indices = pair_codes.unique(return_inverse=True)
    first, second = pairs // len(inputs), pairs % len(inputs)
    is_measured = (first != second) | run_equal_rows
    measured = run_pairs(
        inputs, torch.stack([first[is_measured], second[is_measured]], 1), weights.to(inputs)
    )
    return torch.nn.functional.pad(measured, (1, 0), value=1.0)[
        (is_measured.cumsum(0) * is_measured)[pair_indices]
    ]


def _run_pairs(
    qnn: QNN,
    inputs: Tensor,
    pairs: Tensor,
    weights: Tensor,
    backend: Backend,
    gradient: Gradient | None,
) -> Tensor:
    """Measure the fidelities of the rows of `inputs` at the indices `pairs`, `(count, 2)`."""
    program, pair_program = lower(qnn), _build_pair_program(qnn)
    rows, shared = compute_columns(program.angles, inputs, weights)
    slots = program.angles.slots_reading(
        inputs=may_require_grad(inputs), weights=may_require_grad(weights)
    )
    encoded = []
    for amplitudes, encoding_slots, _ in find_differentiated_encodings(
        program, inputs.cpu().double(), weights.cpu(), slots
    ):
        left, right = amplitudes.expand(len(inputs), -1)[pairs.T.cpu()]
        encoded += [
            EncodedAmplitudes(left, encoding_slots),
            EncodedAmplitudes(right, pair_program.num_slots - 1 - encoding_slots, -1),
        ]
    run = partial(run_program, encoded=encoded) if encoded else expectation
    return run(pair_program, rows[pairs].flatten(1), shared, backend, gradient)[:, 0]


@cache_weakly
def _build_pair_program(qnn: QNN) -> Program:
    """Build the compute-uncompute program, with the row columns of both rows as its inputs.

    Its weights are the shared columns.
    """
    require_pure_state(qnn)
    program = lower(qnn)
    angles, template = program.angles, program.to_circuit(MARKER_NAMES)
    row_parameters = [
        list(ParameterVector(name, angles.num_row_columns)) for name in ("left", "right")
    ]
    weights = list(ParameterVector("shared", angles.num_shared_columns))
    # The constant 1 is last, at the index `ONE`.
    shared = [*weights, 1]
    forward, backward = (
        template.assign_parameters(
            [
                sum(
                    factor * rows[row_index] * shared[shared_index]
                    for factor, row_index, shared_index in terms
                )
                for terms in angles.terms
            ]
        )
        for rows in ([*side, 1] for side in row_parameters)
    )
    circuit, inputs = (
        forward.compose(invert_circuit(backward)),
        [*row_parameters[0], *row_parameters[1]],
    )
    return lower(QNN(circuit, inputs, weights, Probabilities(outcomes=[0])))
