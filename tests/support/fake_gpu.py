"""A fake CUDA device that computes on the CPU, but enforces a GPU's rules on tensor placement.

A tensor is on the fake device if its storage is registered. Graphs record operations and replay
them on the same tensors without the caller's Python code, and a capture rejects what CUDA would.
"""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from qhybrid.engine import cuda
from qhybrid.engine import error_flag as host_flag
from qhybrid.engine.cpu import get_cpu_simulator
from qhybrid.engine.simulator import InvalidAngleError
from qhybrid.nn.torch_internals import TorchDispatchMode, tree_leaves

# No real GPU has this index, so caches keep the two apart.
CUDA = torch.device("cuda", 99)
aten = torch.ops.aten
_DEVICE_STORAGES = WeakSet()
_SYNCHRONIZING_OPERATIONS = [
    op.default for op in (aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select)
]


def _list_tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _get_storage(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


class FakeGraph:
    def __init__(self, gpu):
        self.gpu, self.calls, self.snapshots = gpu, [], {}

    def record(self, call, tensors):
        """Run `call`, whose changes to `tensors` are undone when the capture ends."""
        for storage in map(_get_storage, tensors):
            self.snapshots.setdefault(storage, storage.clone())
        result = call()
        replay_call = partial(
            call.func, *tree_map_only(Tensor, Tensor.detach, call.args), **call.keywords
        )
        self.calls.append((replay_call, [tensor.detach() for tensor in _list_tensors(result)]))
        return result

    @torch.no_grad()
    def replay(self):
        self.gpu.replays += 1
        with self.gpu.bypass_checks():
            for call, outputs in self.calls:
                for output, new in zip(outputs, _list_tensors(call()), strict=True):
                    if _get_storage(output) is not _get_storage(new):
                        output.copy_(new)


class FakeDispatchMode(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if kwargs.pop("pin_memory", False):
            assert self.gpu.graph is None, "memory is pinned during a capture"
        gpu, call, operands = self.gpu, partial(func, *args, **kwargs), _list_tensors(args, kwargs)
        if gpu.is_bypassed:
            return call()
        is_on_device = (gpu.is_allocating and not operands) or any(map(gpu.has_tensor, operands))
        is_masked = func is aten.index.Tensor and any(t.dtype is torch.bool for t in operands[1:])
        if is_on_device and (is_masked or func in _SYNCHRONIZING_OPERATIONS):
            gpu.synchronize()
        if is_on_device and func in (aten.copy_.default, aten.index.Tensor):
            assert not gpu.graph or all(map(gpu.has_tensor, operands)), (
                f"{func} copies during a capture"
            )
        elif is_on_device:
            assert all(gpu.has_tensor(operand) or not operand.dim() for operand in operands), (
                f"{func} mixes devices"
            )
        if is_on_device and isinstance(rate := kwargs.get("lr"), Tensor):
            assert rate.dtype is torch.float32, "the fused optimizers read a float32"
        # Operations on the CPU run during a capture, and never again. Nor does a change of shape.
        is_recorded = gpu.graph and is_on_device and torch.Tag.inplace_view not in func.tags
        result = gpu.graph.record(call, operands) if is_recorded else call()
        if is_on_device and func is not aten.copy_.default:
            gpu.storages.update(map(_get_storage, _list_tensors(result)))
        return result


class FakeFunctionMode(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        gpu, kwargs, name = self.gpu, dict(kwargs or {}), func.__name__
        if gpu.is_bypassed:
            return func(*args, **kwargs)
        is_on_device = bool(args) and isinstance(args[0], Tensor) and gpu.has_tensor(args[0])
        if is_on_device and name in ("numpy", "__array__", "tolist"):
            assert name == "tolist" or kwargs.get("force"), "NumPy cannot read a CUDA tensor"
            return func(gpu.move_tensor(args[0], False), *args[1:], **kwargs)
        if func in (Tensor.cpu, Tensor.cuda):
            return gpu.move_tensor(args[0], func is Tensor.cuda)
        if func is Tensor.to:
            is_copy = kwargs.pop("copy", False)
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            if args[1:] and isinstance(args[1], Tensor) and gpu.has_tensor(args[1]):
                device = CUDA
            moved = gpu.move_tensor(args[0], device.type == "cuda") if device else args[0]
            return moved.to(dtype or moved.dtype, copy=is_copy)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            kwargs["device"], is_on_device = "cpu", True
            if func is torch.tensor:
                return gpu.move_tensor(func(*args, **kwargs), True)
        # Tensors that torch creates inside an operation on CUDA tensors are on the device too.
        with gpu.allocate_on_device(is_on_device or any(map(gpu.has_tensor, _list_tensors(args)))):
            return func(*args, **kwargs)


class FakeCudaSimulator:
    """Substitutes the CPU kernels for Triton's, with the same use of the error flag."""

    def __init__(self, gpu, program, dtype, device):
        self.gpu, self.simulator = gpu, get_cpu_simulator(program, dtype)

    def forward(self, rows, shared, keep_states):
        _, flag = host_flag.get_error_flag(threading.get_ident(), True)

        def run_kernel():
            try:
                return self.simulator.forward(rows, shared, False)[0]
            except InvalidAngleError:
                flag[0] = 1
                return self.simulator.forward(*map(torch.zeros_like, (rows, shared)), False)[0]

        flag[0] = 0
        outputs = self.gpu.launch(partial(run_kernel), rows, shared)
        if not self.gpu.graph:
            self.gpu.synchronize()
            if flag[0]:
                raise InvalidAngleError
        return outputs, None

    def backward(self, rows, shared, states, grad_output, *needs_input_grad):
        kernel = partial(
            self.simulator.backward, rows, shared, None, grad_output, *needs_input_grad
        )
        return self.gpu.launch(kernel, rows, shared, grad_output)


class FakeGpu:
    """Counts graph `replays`, and host synchronizations as `waits`."""

    def __init__(self):
        self.storages, self.graph, self.replays, self.waits = _DEVICE_STORAGES, None, 0, 0
        self.is_bypassed = self.is_allocating = False

    def has_tensor(self, tensor):
        return _get_storage(tensor) in self.storages

    def synchronize(self):
        assert self.graph is None, "the host waits for the GPU during a capture"
        self.waits += 1

    def bypass_checks(self):
        return self._override_attribute("is_bypassed", True)

    def allocate_on_device(self, is_on_device):
        return self._override_attribute("is_allocating", is_on_device)

    @contextmanager
    def _override_attribute(self, name, value):
        previous = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, previous)

    def move_tensor(self, tensor, to_gpu):
        if self.has_tensor(tensor) == to_gpu:
            return tensor
        self.synchronize()
        return _DeviceTransfer.apply(tensor, self, to_gpu)

    def launch(self, kernel, *tensors):
        assert all(map(self.has_tensor, tensors)), "a kernel is given a CPU tensor"
        with self.bypass_checks(), torch.utils._python_dispatch._disable_current_modes():
            result = self.graph.record(kernel, tensors) if self.graph else kernel()
        self.storages.update(map(_get_storage, _list_tensors(result)))
        return result

    @contextmanager
    def capture(self, graph, **options):
        self.graph = graph
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            self.graph = None
            with self.bypass_checks():
                for storage, previous in graph.snapshots.items():
                    storage.copy_(previous)


class _DeviceTransfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, to_gpu):
        ctx.gpu, ctx.to_gpu = gpu, to_gpu
        with gpu.bypass_checks():
            copy = tensor.clone()
        if to_gpu:
            gpu.storages.add(_get_storage(copy))
        return copy

    @staticmethod
    def backward(ctx, grad_output):
        return ctx.gpu.move_tensor(grad_output, not ctx.to_gpu), None, None


def _make_fake_property(gpu, name, value):
    real = getattr(Tensor, name).__get__
    return property(
        lambda self: value if not gpu.is_bypassed and gpu.has_tensor(self) else real(self)
    )


_group_tensors = torch.optim.Optimizer._group_tensors_by_device_and_dtype


def _group_by_fake_device(lists, **options):
    """Group tensors under their fake device, since torch's C++ code sees the real one."""
    return {
        (lists[0][0].device, key[1]): group
        for key, group in _group_tensors(lists, **options).items()
    }


class _InterpretedKernel:
    """A Triton kernel whose launches a graph records. Only the flag may be in host memory."""

    def __init__(self, gpu, kernel):
        self.gpu, self.kernel = gpu, kernel

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            named = dict(zip(self.kernel.arg_names, arguments, strict=False))
            named.pop("saw_bad_angle", None)
            self.gpu.launch(
                partial(self.kernel[grid], *arguments, **options), *_list_tensors(named)
            )

        return launch


@contextmanager
def use_fake_gpu(*, interpreted=False):
    """Yield a `FakeGpu`. With `interpreted`, the real kernels run in Triton's interpreter."""
    gpu = FakeGpu()
    cuda_functions = {
        "is_available": lambda: True,
        "device": nullcontext,
        "Stream": mock.Mock(),
        "current_stream": mock.Mock(),
        "stream": nullcontext,
        "CUDAGraph": partial(FakeGraph, gpu),
        "graph": gpu.capture,
        "is_current_stream_capturing": lambda: gpu.graph is not None,
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
        "mem_get_info": lambda _: gpu.synchronize() or (2**30, 2**30),
    }
    device_properties = {"device": CUDA, "is_cuda": True, "is_cpu": False}
    patches = [
        mock.patch.multiple(torch.cuda, **cuda_functions),
        mock.patch.multiple(
            Tensor,
            **{n: _make_fake_property(gpu, n, value) for n, value in device_properties.items()},
        ),
        mock.patch.object(torch.optim.Optimizer, _group_tensors.__name__, _group_by_fake_device),
    ]
    if interpreted:
        cuda_functions["current_stream"]().record_event().synchronize = gpu.synchronize
        kernels = ("forward_stage", "backward_stage")
        fake_kernels = {
            name: _InterpretedKernel(gpu, getattr(cuda.launches, name)) for name in kernels
        }
        patches.append(mock.patch.multiple(cuda.launches, **fake_kernels))
    else:
        patches.append(
            mock.patch.object(cuda, "get_cuda_simulator", partial(FakeCudaSimulator, gpu))
        )
    with ExitStack() as stack:
        stack.callback(host_flag.get_error_flag.cache_clear)  # its memory is not pinned here
        for context in (*patches, FakeDispatchMode(gpu), FakeFunctionMode(gpu)):
            stack.enter_context(context)
        yield gpu
