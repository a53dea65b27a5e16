"""Random shallow circuits, and two baselines for cases that no peer can run."""

import torch
from qiskit.circuit import ParameterVector, QuantumCircuit

import qhybrid as qh
from qhybrid.circuits.building_blocks import assemble, encoding, entanglers, rotations
from qhybrid.circuits.pairs import bricks, chain
from qhybrid.program import lower

# The first entry of each list is the default.
ENCODINGS = [("ry",), ("rx",), ("ry", "rz"), ("rx", "ry")]
AXES = [("ry", "rz"), ("rx", "rz"), ("rz", "ry"), ("rx", "ry"), ("ry",), ("rz", "ry", "rz")]
ENTANGLERS = ["cx", "cz", "cry", "rzz"]


def list_brickwork_pairs(width):
    return bricks(chain(width))


def build_layered_circuit(rng, width, layers, pairs, gate=None, axes=None):
    """Return a description and a QNN: an encoding, then layers of rotations and entanglers.

    Unspecified choices are sampled from `rng`, or take their default if `rng` is None.
    """
    encoding_gates, sampled_axes, sampled_gate = (
        choices[rng.integers(len(choices)) if rng else 0]
        for choices in (ENCODINGS, AXES, ENTANGLERS)
    )
    axes, gate = axes or sampled_axes, gate or sampled_gate
    inputs = ParameterVector("x", width * len(encoding_gates))
    layer = [rotations(width, *axes), entanglers(width, gate, pairs)]
    qnn = assemble(inputs, [encoding(width, encoding_gates, inputs), *layers * layer])
    return f"{' '.join(encoding_gates)}; {layers} x {' '.join(axes)} {gate}", qnn


def build_light_cone_forward(workload):
    """Build a forward function that evaluates Z on each qubit's backward light cone separately."""
    qnn = workload.qnn
    circuit = qnn.circuit
    index_by_parameter = {
        p: k for parameters in (qnn.inputs, qnn.weights) for k, p in enumerate(parameters)
    }
    inputs, reversed_gates, cones = set(qnn.inputs), list(circuit.data)[::-1], []
    for output in circuit.qubits:
        support, gates = {output}, []
        for gate in reversed_gates:
            if not support.isdisjoint(gate.qubits):
                support.update(gate.qubits)
                gates.append(gate)
        qubits = [qubit for qubit in circuit.qubits if qubit in support]
        cone = QuantumCircuit.from_instructions(gates[::-1], qubits=qubits)
        parameter_groups = [
            [p for p in cone.parameters if (p in inputs) == is_input] for is_input in (1, 0)
        ]
        z = "".join("Z" if qubit == output else "I" for qubit in qubits[::-1])
        columns = [
            torch.tensor([index_by_parameter[p] for p in parameters])
            for parameters in parameter_groups
        ]
        cones.append((lower(qh.QNN(cone, *parameter_groups, z)), *columns))

    def forward(inputs, weights):
        parts = [qh.nn.expectation(cone, inputs[:, x], weights[w]) for cone, x, w in cones]
        return torch.cat(parts, 1)

    return forward


class NoOpFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, inputs, weight, outputs):
        ctx.save_for_backward(inputs, weight)
        return inputs.new_zeros(len(inputs), outputs)

    @staticmethod
    def backward(ctx, grad_output):
        inputs, weight = ctx.saved_tensors
        input_gradient = torch.zeros_like(inputs) if ctx.needs_input_grad[0] else None
        return input_gradient, torch.zeros_like(weight), None


class NoOpLayer(torch.nn.Module):
    """A Module around an autograd Function with a QuantumLayer's shapes and no arithmetic."""

    def __init__(self, workload):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(workload.generate_weights()))
        self.outputs = workload.qnn.num_observables

    def forward(self, inputs):
        return NoOpFunction.apply(inputs, self.weight, self.outputs)
