"""The inner loops of the noisy engine: evaluation of sparse matrices, and their application.

All data lies in a worker's `scratch`, as real vectors with one row or observable per lane. A state
is one vector for each combination of live Paulis. A matrix entry is a vector of values and a vector
of gradients.
"""

from typing import Any

from qhybrid.engine.cpu.coefficients import (
    backpropagate_terms,
    compute_angle_excess,
    compute_cos_sin,
    sum_terms,
)
from qhybrid.engine.cpu.gate_kernels import add_to_vector
from qhybrid.engine.cpu.memory import (
    advance_pointer,
    get_float_pointer,
    get_integer_address,
    inlined,
    kernel,
    load_integer,
)
from qhybrid.engine.cpu.records import ROWS
from qhybrid.engine.cpu.row_blocks import clear_vectors
from qhybrid.engine.cpu.simd import VECTOR_BYTES, load, splat, store
from qhybrid.engine.noisy.records import (
    GRADIENT,
    GROUP_SIZE,
    NO_STATE,
    VALUE,
    get_coefficient,
    get_component,
    get_operation,
)
from qhybrid.engine.noisy.simd_groups import (
    gather_group,
    make_zero_group,
    mask_group,
    scatter_group,
    sum_group,
)


@kernel
def fill_entries(plan: Any, span: Any, scratch: Any) -> None:
    """Evaluate a span's entries from the columns, and clear their gradients."""
    clear_vectors(advance_pointer(scratch, span.first_entry), span.end_entry - span.first_entry)
    # Separate loops let the processor overlap the dependency chains of several sines.
    excess = splat(scratch, 0.0)
    for index in range(span.first_component, span.end_component):
        component = get_component(plan.components_address, index)
        angle = sum_terms(plan, component, scratch)
        excess += compute_angle_excess(angle * 0.5)
        store(scratch, component.offset, angle)
    add_to_vector(scratch, plan.excess, excess)
    for index in range(span.first_component, span.end_component):
        offset = get_component(plan.components_address, index).offset
        cos, sin = compute_cos_sin(load(scratch, offset))
        store(scratch, offset, cos)
        store(scratch, offset + 1, sin)
    for index in range(span.first_component, span.end_component):
        component = get_component(plan.components_address, index)
        cos, sin = load(scratch, component.offset), load(scratch, component.offset + 1)
        for k in range(component.first_coefficient, component.end_coefficient):
            coefficient = get_coefficient(plan.coefficients_address, k)
            add_to_vector(
                scratch,
                coefficient.entry + VALUE,
                coefficient.cosine * cos + coefficient.sine * sin,
            )


@kernel
def backpropagate_entries(plan: Any, span: Any, scratch: Any) -> None:
    """Add the gradients of a span's entries to the gradients of the columns."""
    for index in range(span.first_component, span.end_component):
        component = get_component(plan.components_address, index)
        if component.column_mask & plan.gradient_mask:
            grad_cos = grad_sin = splat(scratch, 0.0)
            for k in range(component.first_coefficient, component.end_coefficient):
                coefficient = get_coefficient(plan.coefficients_address, k)
                gradient = load(scratch, coefficient.entry + GRADIENT)
                grad_cos += coefficient.cosine * gradient
                grad_sin += coefficient.sine * gradient
            grad_angle = grad_sin * load(scratch, component.offset) - grad_cos * load(
                scratch, component.offset + 1
            )
            backpropagate_terms(
                plan, component, scratch, grad_angle, plan.gradient_mask & ROWS != 0
            )


@inlined
def _load_group_addresses(
    address: int, offsets_address: int, first: int
) -> tuple[int, int, int, int]:
    return (
        address + load_integer(offsets_address, first),
        address + load_integer(offsets_address, first + 1),
        address + load_integer(offsets_address, first + 2),
        address + load_integer(offsets_address, first + 3),
    )


@inlined
def _apply_matrix(has_gradient: bool, operation: Any, like: Any, scratch_address: int) -> None:
    """Apply the sparse matrix; if `has_gradient`, add source * state to each entry's gradient."""
    source_address = scratch_address + operation.source * VECTOR_BYTES
    target_address = scratch_address + operation.target * VECTOR_BYTES
    to_state = (operation.state - operation.target) * VECTOR_BYTES
    end = operation.num_outer + operation.num_inner
    for outer in range(operation.num_outer):
        source = source_address + load_integer(operation.sources_address, outer)
        target = target_address + load_integer(operation.targets_address, outer)
        for inner in range(operation.num_outer, end, GROUP_SIZE):
            sources = _load_group_addresses(source, operation.sources_address, inner)
            targets = _load_group_addresses(target, operation.targets_address, inner)
            line = operation.lines_address
            offset = load_integer(line, 0)
            for _ in range(operation.num_lines):
                target_offset = ~offset
                state = total = make_zero_group(like)
                if has_gradient:
                    state = gather_group(like, targets, target_offset + to_state)
                    # A padding position must not be counted twice.
                    if end - inner < GROUP_SIZE:
                        state = mask_group(state, end - inner)
                line = get_integer_address(line, 1)
                offset = load_integer(line, 0)
                while offset >= 0:
                    entry = get_float_pointer(like, scratch_address + load_integer(line, 1), 0)
                    values = gather_group(like, sources, offset)
                    total += load(entry, VALUE) * values
                    if has_gradient:
                        add_to_vector(entry, GRADIENT, sum_group(values * state))
                    line = get_integer_address(line, 2)
                    offset = load_integer(line, 0)
                scatter_group(targets, target_offset, total)


@kernel
def run_operations(plan: Any, like: Any, scratch_address: int, first: int, end: int) -> None:
    """Run the operations in `range(first, end)`. Each branch compiles to a specialized loop."""
    for index in range(first, end):
        operation = get_operation(plan.operations_address, index)
        if operation.state == NO_STATE:
            _apply_matrix(False, operation, like, scratch_address)
        else:
            _apply_matrix(True, operation, like, scratch_address)
