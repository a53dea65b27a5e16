"""The simulator for CUDA tensors, on torch's current stream."""

import threading

import torch
from torch import Tensor

from qhybrid.engine.compiler.partitioning import get_light_cones
from qhybrid.engine.compiler.pauli_propagation import get_propagation_graph
from qhybrid.engine.cuda.cone_batches import ConeBatchLauncher
from qhybrid.engine.cuda.launches import KernelLauncher
from qhybrid.engine.error_flag import get_error_flag
from qhybrid.engine.simulator import InvalidAngleError, count_fitting_states
from qhybrid.program import Program
from qhybrid.program.caching import cache_weakly

# Above this width, Pauli propagation on the CPU is faster than a statevector on a GPU.
_MAX_BITS_TO_PREFER_STATEVECTOR = 20


@cache_weakly
def get_cuda_simulator(
    program: Program, dtype: torch.dtype, device: torch.device
) -> "CudaSimulator | None":
    """Return the cached simulator of `program` on `device`, or None if the CPU is faster."""
    cones = get_light_cones(program)
    shapes = [cone.fused for cone in cones]
    if any(
        fused.num_bits > _MAX_BITS_TO_PREFER_STATEVECTOR and get_propagation_graph(fused)
        for fused in shapes
    ):
        return None
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free_bytes = torch.cuda.mem_get_info(device)[0] + cached_bytes
    count_fitting_states(program, cones, dtype.itemsize, free_bytes)
    return CudaSimulator(program, dtype, device)


class CudaSimulator:
    """The `Simulator` for CUDA tensors. Under Triton's interpreter it takes CPU tensors."""

    def __init__(self, program: Program, dtype: torch.dtype, device: torch.device) -> None:
        first, *others = cones = get_light_cones(program)
        self._kernels = (
            ConeBatchLauncher(cones, dtype, device)
            if others
            else KernelLauncher(first, dtype, device)
        )
        self._device_index = device.index if device.type == "cuda" else -1

    def forward(
        self, rows: Tensor, shared: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        """See `Simulator.forward`. In a CUDA graph, the replaying code must check the flag."""
        flag, saw_bad_angle = get_error_flag(threading.get_ident(), rows.is_cuda)
        saw_bad_angle[0] = 0
        with torch.cuda.device(self._device_index):
            results = self._kernels.forward(rows, shared, flag, keep_states)
            if rows.is_cuda and not torch.cuda.is_current_stream_capturing():
                torch.cuda.current_stream().record_event().synchronize()
        if saw_bad_angle[0]:
            raise InvalidAngleError
        return results

    def backward(
        self,
        rows: Tensor,
        shared: Tensor,
        states: Tensor | None,
        grad_output: Tensor,
        needs_row_grad: bool,
        needs_shared_grad: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """As `Simulator.backward`."""
        with torch.cuda.device(self._device_index):
            return self._kernels.backward(
                rows, shared, states, grad_output, needs_row_grad, needs_shared_grad
            )
