"""The FLOPs and parameters of a hybrid model, by a convention independent of the simulator.

Counts are for one sample. The backward pass propagates a gradient of the outputs to every trainable
weight; it includes neither a loss nor a second forward pass.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.utils.flop_counter import flop_registry

from qhybrid.models.predictor import as_tensor
from qhybrid.nn import QuantumModule
from qhybrid.nn.module import copy_model
from qhybrid.nn.torch_internals import TorchDispatchMode, tree_leaves
from qhybrid.program import Program
from qhybrid.program.backend import Backend

_PERMUTATION_GATES = {"id", "x", "cx", "ccx", "swap", "cswap"}
# For each amplitude, the real part of an inner product takes two products and two sums.
_INNER_PRODUCT_FLOPS = 4
# FLOPs for each value of the first argument, by a substring of the operation's name.
_FLOPS_PER_VALUE = {"softmax": 4, "_norm": 4, "pool": 1}


@dataclass
class Count:
    """The FLOPs and parameters of one part of a model.

    Args:
        forward: The FLOPs of one sample's forward pass.
        backward: The FLOPs of its backward pass.
        parameters: The number of trainable parameters.
    """

    forward: int = 0
    backward: int = 0
    parameters: int = 0

    @property
    def flops(self) -> int:
        """The sum of both passes."""
        return self.forward + self.backward


@dataclass
class FlopCount:
    """A model's count, in three parts.

    Attributes:
        classical: Everything outside the quantum layers.
        encoding: The gates that read an input.
        quantum: All other gates, the measurements, and all weights of circuits.
    """

    classical: Count = field(default_factory=Count)
    encoding: Count = field(default_factory=Count)
    quantum: Count = field(default_factory=Count)

    @property
    def total(self) -> Count:
        """The sum of the three parts."""
        parts = asdict(self).values()
        return Count(**{name: sum(part[name] for part in parts) for name in asdict(Count())})

    def record(self) -> dict[str, int]:
        """Return the counts as the columns of a table row."""
        return {
            "flops": self.total.flops,
            **{f"{part}_flops": getattr(self, part).flops for part in asdict(self)},
            "parameters": self.total.parameters,
        }


def count_flops(model: nn.Module, sample: ArrayLike) -> FlopCount:
    """Count a forward and a backward pass over one sample.

    No circuit is run, so any width can be counted, and the model stays as it is. Circuits must be
    in quantum layers, as for `use_backend`.

    Args:
        model: Any torch module.
        sample: One input, without the batch axis.
    """
    counter = _FlopCounter()
    with torch.inference_mode(False), torch.enable_grad():
        model_copy = copy_model(model).eval()
        counter.attach_hooks(model_copy)
        batch = as_tensor(sample).detach()[None].clone()
        with counter:
            outputs = [leaf for leaf in tree_leaves(model_copy(batch)) if torch.is_tensor(leaf)]
            counter.phase = "backward"
            outputs = [output for output in outputs if output.requires_grad]
            torch.autograd.backward(outputs, list(map(torch.ones_like, outputs)))
    return counter.count


def _count_circuit_flops(program: Program, *, inputs: bool, weights: bool) -> tuple[Count, Count]:
    """Count the encoding and quantum FLOPs of one run, given which arguments need a gradient."""
    amplitude_count, encoding, quantum = 2**program.num_qubits, Count(), Count()
    gradient_slots = set(program.angles.slots_reading(inputs=inputs, weights=weights).tolist())
    needs_gradient = False
    for gate in program.gates:
        reads_input = gate.slot is not None and "input" in program.angles.roles[gate.slot]
        part = encoding if reads_input else quantum
        # Each new amplitude is a sum of 2^k complex products, at 6 per product and 2 per sum.
        cost = (
            0
            if gate.name in _PERMUTATION_GATES
            else (8 * 2 ** len(gate.qubits) - 2) * amplitude_count
        )
        part.forward += cost
        part.backward += (
            needs_gradient * cost
            + (gate.slot in gradient_slots) * _INNER_PRODUCT_FLOPS * amplitude_count
        )
        needs_gradient |= gate.slot in gradient_slots
    term_count = 1 if program.projectors else sum(map(len, program.observables))
    measurement_flops = _INNER_PRODUCT_FLOPS * amplitude_count * term_count
    quantum.forward += measurement_flops
    quantum.backward += needs_gradient * measurement_flops
    return encoding, quantum


def _count_classical_flops(operation: Any, arguments: tuple, options: dict, result: Any) -> int:
    packet = operation.overloadpacket
    name = packet.__name__
    if packet in flop_registry:
        flops = flop_registry[packet](*arguments, **options, out_val=result)
        if name in ("addmm", "baddbmm") or (name == "convolution" and arguments[2] is not None):
            return flops + result.numel()
        has_bias = name == "convolution_backward" and arguments[-1][2]
        return flops + (arguments[0].numel() if has_bias else 0)
    if name == "clone":
        return 0
    if torch.Tag.pointwise in operation.tags or name.endswith(("relu", "relu_backward")):
        return tree_leaves(result)[0].numel()
    if torch.Tag.reduction in operation.tags:
        return arguments[0].numel()
    return sum(
        flops_per_value * arguments[0].numel()
        for substring, flops_per_value in _FLOPS_PER_VALUE.items()
        if substring in name
    )


class _RecordingBackend(Backend):
    """Records the requests of a layer, and runs nothing."""

    def __init__(self) -> None:
        self.calls: list[tuple[Program, int]] = []

    def run(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> np.ndarray:
        self.calls.append((program, len(angles)))
        return np.zeros((len(angles), program.num_observables))


class _UncountedGradient(torch.autograd.Function):
    """Passes gradients around a quantum layer, with no arithmetic that would be counted."""

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, *sources: Tensor) -> Tensor:
        ctx.zeros = tuple(map(torch.zeros_like, sources))
        return outputs.clone()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.zeros


class _FlopCounter(TorchDispatchMode):
    """Counts torch's operations outside the quantum layers, and gates within them."""

    def __init__(self) -> None:
        super().__init__()
        self.count, self.phase = FlopCount(), "forward"
        self._recorder, self._in_circuit = _RecordingBackend(), False

    def attach_hooks(self, model: nn.Module) -> None:
        circuit_weights: set[Tensor] = set()
        for layer in model.modules():
            if isinstance(layer, QuantumModule):
                layer.backend, layer.gradient = self._recorder, None
                layer.register_forward_pre_hook(self._enter_layer)
                layer.register_forward_hook(self._exit_layer, with_kwargs=True)
                circuit_weights.update(layer.parameters())
        for weight in model.parameters():
            weight.grad = None
            part = self.count.quantum if weight in circuit_weights else self.count.classical
            part.parameters += weight.numel() * weight.requires_grad

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._in_circuit:
            vars(self.count.classical)[self.phase] += _count_classical_flops(
                func, args, kwargs or {}, result
            )
        return result

    def _enter_layer(self, layer: nn.Module, arguments: tuple) -> None:
        self._in_circuit = True

    def _exit_layer(
        self, layer: nn.Module, arguments: tuple, options: dict, outputs: Tensor
    ) -> Tensor:
        inputs = [x for x in tree_leaves((arguments, options)) if getattr(x, "requires_grad", 0)]
        weights = [weight for weight in layer.parameters() if weight.requires_grad]
        while self._recorder.calls:
            program, row_count = self._recorder.calls.pop()
            runs = _count_circuit_flops(program, inputs=bool(inputs), weights=bool(weights))
            for part, run in zip((self.count.encoding, self.count.quantum), runs, strict=True):
                part.forward += row_count * run.forward
                part.backward += row_count * run.backward
        self._in_circuit = False
        return _UncountedGradient.apply(outputs.detach(), *inputs, *weights)
