"""The records through which Python describes a sequence of passes and a job to the kernels.

Locations in a worker's scratch are in real vectors. The offsets that an `OperationRecord` lists are
in bytes, which the processor adds to an address at no cost.
"""

from typing import NamedTuple

from qhybrid.engine.cpu.memory import define_reader
from qhybrid.engine.cpu.records import build_record_dtype

# Each entry of a matrix has two vectors in scratch.
VALUE, GRADIENT, ENTRY_SIZE = range(3)
# The number of state positions to which a matrix is applied together.
GROUP_SIZE = 4
NO_STATE = -1


class ComponentRecord(NamedTuple):
    """A Fourier component: an angle, which is a sum of terms, and its range of coefficients."""

    first_term: int
    end_term: int
    first_coefficient: int
    end_coefficient: int
    column_mask: int
    offset: int
    """The scratch offset of its cosine, which its sine follows."""


class CoefficientRecord(NamedTuple):
    """The weights of a component's cosine and sine in the matrix entry at offset `entry`."""

    entry: int
    cosine: float
    sine: float


class SpanRecord(NamedTuple):
    """The ranges of components and of entry offsets that are shared, or that differ by row."""

    first_component: int
    end_component: int
    first_entry: int
    end_entry: int


class OperationRecord(NamedTuple):
    """One sparse matrix, applied at each position of the qubits that it does not act on.

    A position's offset is the sum of an inner and an outer one. `sources_address` and
    `targets_address` each list the outer offsets, then the inner ones, of which the last is
    repeated to pad a group.
    """

    lines_address: int
    """For each output value: `~offset`, then the source and entry offsets of each summand."""
    num_lines: int
    num_outer: int
    num_inner: int
    sources_address: int
    targets_address: int
    source: int
    target: int
    state: int
    """The offset of the saved state whose adjoint is the target, or `NO_STATE`."""


class PlanRecord(NamedTuple):
    """The constants of one sequence of passes and one gradient mask."""

    terms_address: int
    components_address: int
    coefficients_address: int
    spans_address: int
    """Two spans: the shared one, then the row-dependent one."""
    operations_address: int
    num_operations: int
    forward_count: int
    gradient_mask: int
    """The column mask of the columns that need gradients; 0 in a forward pass."""
    num_row_columns: int
    num_shared_columns: int
    columns: int
    """The constant 1, the row columns and the shared columns."""
    column_gradients: int
    excess: int
    """Becomes nonzero when an angle is too large, or a column is not finite."""
    start: int
    start_size: int
    final: int
    adjoint: int
    final_size: int
    scratch_size: int


class JobRecord(NamedTuple):
    """One call. The threads share it, and increment its first two fields."""

    next_worker: int
    next_chunk: int
    saw_bad_angle: int
    plan_address: int
    rows: int
    chunks: int
    scratch_address: int
    rows_address: int
    shared_address: int
    initial_states_address: int
    final_states_address: int
    row_gradients_address: int
    shared_gradients_address: int


get_component = define_reader(build_record_dtype(ComponentRecord))
get_coefficient = define_reader(build_record_dtype(CoefficientRecord))
get_span = define_reader(build_record_dtype(SpanRecord))
get_operation = define_reader(build_record_dtype(OperationRecord))
get_plan = define_reader(build_record_dtype(PlanRecord))
get_job = define_reader(build_record_dtype(JobRecord))
