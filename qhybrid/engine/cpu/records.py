"""The records through which Python describes a plan and a job to the kernels.

Offsets and sizes in a worker's scratch memory are in real vectors.
"""

from typing import Any, NamedTuple

import numpy as np

from qhybrid.engine.compiler import fusion
from qhybrid.engine.cpu.memory import define_reader
from qhybrid.program.pauli import MASK_X, MASK_Y, MASK_Z

# As NumPy integers these are not literals to Numba, which would compile a callee for each.
X = np.int64(MASK_X)
Y = np.int64(MASK_Y)
Z = np.int64(MASK_Z)
UNITARY = np.int64(fusion.UNITARY)
PROPAGATION = UNITARY + 1
"""The `axes` of a step of a `PropagationPlan`."""
ROWS = np.int64(fusion.ROWS)

# The location of an amplitude's partner. The last is another vector, in a half that is still zero.
IN_LANES, ACROSS_VECTORS, ACROSS_VECTORS_AND_LANES, INTO_ZEROS = np.arange(4)

# A table entry holds (cos, sin, gradient), or for a unitary (w, x, y, z) and three gradients.
ENTRY_GRADIENT = 2
ENTRY_SIZE = 3
GRADIENT_X, GRADIENT_Y, GRADIENT_Z, UNITARY_ENTRY_SIZE = range(4, 8)
# A position packs a vector's index, and from this bit up its table entry, so one XOR moves both.
ENTRY_SHIFT = 32
# A rotation's scratch holds its angle (in a unitary, its cosine), its sine, and its gradient.
ANGLE, SINE, GRADIENT, ROTATION_SIZE = range(4)


class TermRecord(NamedTuple):
    """A term of an angle: `factor` times two columns in scratch."""

    factor: float
    row_column: int
    shared_column: int


class RotationRecord(NamedTuple):
    """A Pauli rotation, or in a readout a Pauli, whose angle is a sum of terms."""

    axis: int
    entry: int
    """The Walsh function of the table's entries that gives this rotation's sign."""
    lane_signs: int
    """The part of its Z mask that lies in the lanes."""
    varies: int
    """Whether the angle differs by row."""
    first_term: int
    end_term: int
    scratch: int


class GateRecord(NamedTuple):
    """A `FusedGate`: lane `k` of vector `i` pairs with `k ^ lane_swap` of `i ^ partner`."""

    axes: int
    column_mask: int
    first_rotation: int
    end_rotation: int
    steps: int
    """The offset of its Gray-code steps in the integers: inner, outer, then block masks."""
    pairing: int = 0
    partner: int = 0
    lane_swap: int = 0
    inner_bits: int = 0
    """A gate visits `2**inner_bits` pairs with each of `2**outer_bits` table entries."""
    outer_bits: int = 0
    table_bits: int = 0
    table: int = 0
    num_nodes: int = 0


class StageRecord(NamedTuple):
    """A `BlockStage`. Its inner and then its outer vectors start at `steps` in the integers."""

    first_gate: int
    end_gate: int
    inner_bits: int
    outer_bits: int
    steps: int
    contiguous: int


class PlanRecord(NamedTuple):
    """The constants of one cone shape: its record arrays, its sizes and its scratch offsets."""

    terms_address: int
    rotations_address: int
    gates_address: int
    stages_address: int
    integers_address: int
    signs_address: int
    first_gates_address: int
    """For each gradient mask, the index of the first gate that depends on such a column."""
    num_gates: int
    """The number of gates before the readouts. `num_operations` includes the readouts."""
    num_operations: int
    num_stages: int
    num_row_columns: int
    num_shared_columns: int
    num_outputs: int
    """The number of outputs of the readouts, which are stored among the columns."""
    rows_in_lanes: int
    state_size: int
    columns: int
    """The constant 1, the row columns, the outputs and the shared columns."""
    column_gradients: int
    excess: int
    """Becomes nonzero when an angle is too large, or a column is not finite."""
    small_size: int
    """The size of the scratch before the states, which is initialized to zero."""
    state_block: int
    adjoint_block: int
    state: int
    adjoint: int
    num_outcomes: int = 0
    """If not 0, the outputs are read from the state; see `state_io`."""
    reads_state: int = 0
    offsets_address: int = 0
    """The offset of one amplitude of each outcome, or -1 if it has none."""
    unmeasured_bits: int = 0
    unmeasured_steps_address: int = 0
    """The Gray-code steps to an outcome's other amplitudes."""
    start_bits: int = 0
    start_column_mask: int = 0
    num_factors: int = 0
    factors_address: int = 0
    """For each factor of the initial state: its first column, its first bit, and its mask."""


class ConeRecord(NamedTuple):
    """A `LightCone`. Its arrays of column indices have the address 0 if it is the only cone."""

    plan_address: int
    row_columns_address: int
    shared_columns_address: int
    outputs_address: int
    saved_size_per_block: int
    """The size of the final states that the preceding cones save per row block."""
    saved_size_per_row: int


class JobRecord(NamedTuple):
    """One forward or backward call. The threads share it, and increment its first two fields.

    A work item is a group, a chunk of its rows, and a band: every `bands`-th cone, or else a slice
    of one wide state. Each band writes to a separate copy of the job's results.
    """

    next_worker: int = 0
    next_work_item: int = 0
    saw_bad_angle: int = 0
    end_work_item: int = 0
    step: int = -1
    """With slices, the only step to execute (see `worker`)."""
    slice_bits: int = 0
    cones_address: int = 0
    num_cones: int = 0
    rows_per_unit: int = 0
    """The row count of a chunk is a multiple of this."""
    groups: int = 0
    rows: int = 0
    rows_differ_by_group: int = 0
    chunks: int = 0
    """The number of chunks per group."""
    bands: int = 0
    row_width: int = 0
    shared_width: int = 0
    output_width: int = 0
    """The number of floats in a row of each tensor."""
    scratch_size: int = 0
    gradient_mask: int = 0
    """The column mask of the columns that need gradients; 0 in a forward pass."""
    scratch_address: int = 0
    rows_address: int = 0
    shared_address: int = 0
    outputs_address: int = 0
    """The outputs, or in a backward pass their gradients."""
    states_address: int = 0
    row_gradients_address: int = 0
    shared_gradients_address: int = 0


def build_record_dtype(record: Any) -> np.dtype:
    """Return the structured NumPy dtype of the `record` class."""
    fields = record.__annotations__.items()
    return np.dtype([(name, "f8" if kind is float else "i8") for name, kind in fields], align=True)


get_term = define_reader(build_record_dtype(TermRecord))
get_rotation = define_reader(build_record_dtype(RotationRecord))
get_gate = define_reader(build_record_dtype(GateRecord))
get_stage = define_reader(build_record_dtype(StageRecord))
get_plan = define_reader(build_record_dtype(PlanRecord))
get_cone = define_reader(build_record_dtype(ConeRecord))
get_job = define_reader(build_record_dtype(JobRecord))
