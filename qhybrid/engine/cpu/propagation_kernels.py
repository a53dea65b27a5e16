"""The inner loops over the nodes of a `PropagationPlan`. `memory` is as in `gate_kernels`."""

from typing import Any

from qhybrid.engine.cpu.gate_kernels import add_to_vector
from qhybrid.engine.cpu.memory import advance_pointer, get_integer_address, kernel, load_integer
from qhybrid.engine.cpu.records import ANGLE, GRADIENT, SINE, get_rotation
from qhybrid.engine.cpu.simd import load, splat, store


@kernel
def run_propagation_step(backward: bool, plan: Any, gate: Any, memory: Any) -> None:
    """Evaluate a step's nodes; if `backward`, propagate their adjoints and the angle's gradient."""
    scratch, values, adjoints = memory
    angle = advance_pointer(
        scratch, get_rotation(plan.rotations_address, gate.first_rotation).scratch
    )
    cos, sin = load(angle, ANGLE), load(angle, SINE)
    cos, sin = cos * cos - sin * sin, 2.0 * cos * sin
    grad_cos = grad_sin = splat(scratch, 0.0)
    for k in range(gate.num_nodes):
        node = get_integer_address(plan.integers_address, gate.steps + 3 * k)
        cosine_node, sine_node, sign = (
            load_integer(node, 0),
            load_integer(node, 1),
            load_integer(node, 2),
        )
        if backward:
            adjoint = load(adjoints, gate.partner + k)
            signed = adjoint * sign
            grad_cos += adjoint * load(values, cosine_node)
            grad_sin += signed * load(values, sine_node)
            add_to_vector(adjoints, cosine_node, cos * adjoint)
            add_to_vector(adjoints, sine_node, sin * signed)
        else:
            value = cos * load(values, cosine_node) + sin * sign * load(values, sine_node)
            store(values, gate.partner + k, value)
    # The adjoints start doubled, which is the factor between the half and the full angle.
    add_to_vector(angle, GRADIENT, cos * grad_sin - sin * grad_cos)


@kernel
def read_nodes(backward: bool, plan: Any, gate: Any, memory: Any) -> None:
    """Copy each Pauli's value from its node; if `backward`, initialize the nodes' adjoints."""
    scratch, values, adjoints = memory
    for index in range(gate.first_rotation, gate.end_rotation):
        pauli = get_rotation(plan.rotations_address, index)
        if backward:
            add_to_vector(adjoints, pauli.entry, load(scratch, pauli.scratch + ANGLE))
        else:
            store(scratch, pauli.scratch + GRADIENT, load(values, pauli.entry))
