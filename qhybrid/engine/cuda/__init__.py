"""The engine's CUDA kernels, in Triton."""

from importlib.util import find_spec

if find_spec("triton") is None:
    raise RuntimeError("CUDA tensors need Triton: install qhybrid with the extra [cuda]")

from qhybrid.engine.cuda.simulator import CudaSimulator, get_cuda_simulator

__all__ = ["CudaSimulator", "get_cuda_simulator"]
