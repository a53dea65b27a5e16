"""Gate reordering that applies as many gates as possible while the state is small.

The state doubles with each independent X mask. A circuit written layer by layer populates it at
once, although a gate requires only the bits of the earlier gates that it does not commute with.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from qhybrid.engine.compiler.cx_elimination import RotationRun
from qhybrid.engine.compiler.gf2 import Span, iterate_set_bits

# Later runs nearly always need every bit.
_RUNS_PER_BIT = 16


def reorder_for_small_states(
    runs: Sequence[RotationRun], start: Sequence[int]
) -> list[RotationRun]:
    """Reorder `runs` greedily, preserving their product, so that few act on the largest states.

    Args:
        runs: The runs in time order.
        start: The X masks that the initial state occupies.
    """
    span = Span(start)
    run_bits = [max(span.add(rotation.x) for rotation in run.rotations) for run in runs]
    count = min(len(runs), _RUNS_PER_BIT * len(span))
    required_bits = _compute_required_bits(
        runs[:count], [bits >> len(start) for bits in run_bits[:count]]
    )
    pending, late = list(range(count)), list(range(count, len(runs)))
    use_counts = Counter(bit for required in required_bits for bit in iterate_set_bits(required))
    while use_counts := +use_counts:
        last_bit = min(use_counts, key=lambda bit: (use_counts[bit], -bit))
        deferred = [index for index in pending if required_bits[index] >> last_bit & 1]
        pending = [index for index in pending if not required_bits[index] >> last_bit & 1]
        use_counts.subtract(
            bit for index in deferred for bit in iterate_set_bits(required_bits[index])
        )
        late = deferred + late
    return [runs[index] for index in pending + late]


def _compute_required_bits(runs: Sequence[RotationRun], run_bits: Sequence[int]) -> list[int]:
    """Return, for each run, the mask of its bits and those of all runs that must precede it."""
    # The values are sets of rotations, as integers with one bit per rotation.
    x_rotations: dict[int, int] = defaultdict(int)
    z_rotations: dict[int, int] = defaultdict(int)
    rotations_by_bit: dict[int, int] = defaultdict(int)
    required_bits, rotation_bit = [], 1
    for run, required in zip(runs, run_bits, strict=True):
        predecessors, first = 0, rotation_bit
        for x, z, _ in run.rotations:
            anticommuting = 0
            for bit in iterate_set_bits(x):
                anticommuting ^= z_rotations[bit]
                x_rotations[bit] |= rotation_bit
            for bit in iterate_set_bits(z):
                anticommuting ^= x_rotations[bit]
                z_rotations[bit] |= rotation_bit
            predecessors |= anticommuting
            rotation_bit <<= 1
        required |= sum(
            1 << bit for bit, rotations in rotations_by_bit.items() if rotations & predecessors
        )
        for bit in iterate_set_bits(required):
            rotations_by_bit[bit] |= rotation_bit - first
        required_bits.append(required)
    return required_bits
