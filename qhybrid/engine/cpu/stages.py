"""Execution of all gates on one state, block by block.

`state` and `adjoint` hold complex vectors: a real vector of real parts, then one of imaginary
parts. A narrow state has one per amplitude, with one row per lane. In a wide state, amplitude `i`
is lane `i % lanes` of vector `i // lanes`. Blocks, and the vectors within one, are visited in
Gray-code order, so that each step is one XOR with a vector of the stage's basis.
"""

from typing import Any

from qhybrid.engine.cpu.gate_kernels import run_gate, run_readout
from qhybrid.engine.cpu.memory import (
    advance_pointer,
    count_trailing_zeros,
    get_integer_address,
    inlined,
    kernel,
    load_integer,
    to_gray_code,
)
from qhybrid.engine.cpu.propagation_kernels import read_nodes, run_propagation_step
from qhybrid.engine.cpu.records import PROPAGATION, get_gate, get_stage
from qhybrid.engine.cpu.simd import load_complex, store


@inlined
def _copy_block(plan: Any, stage: Any, state: Any, index: int, block: Any, to_buffer: bool) -> None:
    """Copy a scattered block to a buffer or back. In place, its strides would thrash the cache."""
    steps = get_integer_address(plan.integers_address, stage.steps)
    for k in range(1 << stage.inner_bits):
        if to_buffer:
            store(block, to_gray_code(k), load_complex(state, index))
        else:
            store(state, index, load_complex(block, to_gray_code(k)))
        index ^= load_integer(steps, count_trailing_zeros(k + 1))


@inlined
def is_step_active(job: Any, step: int) -> bool:
    """Return whether this call of `job` executes `step`."""
    return job.step < 0 or job.step == step


@inlined
def get_slice_range(total: int, bits: int, slice_index: int) -> tuple[int, int]:
    """Return the start and end of part `slice_index` of `2**bits` equal parts of `range(total)`."""
    return total * slice_index >> bits, total * (slice_index + 1) >> bits


@inlined
def _run_stage(
    backward: bool, plan: Any, stage: Any, full_memory: Any, first: int, end: int, blocks: Any
) -> None:
    scratch, state, adjoint = full_memory
    buffers = (
        scratch,
        advance_pointer(scratch, plan.state_block),
        advance_pointer(scratch, plan.adjoint_block),
    )
    outer_steps = get_integer_address(plan.integers_address, stage.steps + stage.inner_bits)
    start = 0
    for bit in range(stage.outer_bits):
        start ^= load_integer(outer_steps, bit) * (to_gray_code(blocks[0]) >> bit & 1)
    for k in range(blocks[0], blocks[1]):
        block = to_gray_code(k)
        if stage.contiguous:
            memory = scratch, advance_pointer(state, 2 * start), advance_pointer(adjoint, 2 * start)
        else:
            memory = buffers
            _copy_block(plan, stage, state, start, memory[1], True)
            if backward:
                _copy_block(plan, stage, adjoint, start, memory[2], True)
        for step in range(end - first):
            index = end - 1 - step if backward else first + step
            gate = get_gate(plan.gates_address, index)
            if gate.axes == PROPAGATION:
                if index < plan.num_gates:
                    run_propagation_step(backward, plan, gate, memory)
                else:
                    read_nodes(backward, plan, gate, memory)
            elif index < plan.num_gates:
                run_gate(backward, plan, gate, memory, block)
            else:
                run_readout(backward, plan, gate, memory, block)
        if not stage.contiguous:
            if first < plan.num_gates:
                _copy_block(plan, stage, state, start, memory[1], False)
            if backward:
                _copy_block(plan, stage, adjoint, start, memory[2], False)
        start ^= load_integer(outer_steps, count_trailing_zeros(k + 1))


@kernel
def run_stages(
    backward: bool,
    job: Any,
    plan: Any,
    memory: Any,
    gate_range: Any,
    first_step: int,
    slice_index: int,
) -> None:
    """Run `gate_range`, or if `backward` invert it in reverse. Each stage is a step of the job."""
    for step in range(plan.num_stages):
        stage = get_stage(plan.stages_address, plan.num_stages - 1 - step if backward else step)
        low, high = max(gate_range[0], stage.first_gate), min(gate_range[1], stage.end_gate)
        if low < high and is_step_active(job, first_step + step):
            blocks = get_slice_range(1 << stage.outer_bits, job.slice_bits, slice_index)
            _run_stage(backward, plan, stage, memory, low, high, blocks)
