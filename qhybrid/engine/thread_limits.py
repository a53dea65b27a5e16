"""Thread limits for small torch and BLAS operations.

MKL's matrix products, softmax and OpenBLAS start a parallel region even for a few dozen rows. Its
threads spin at the barrier, for milliseconds if another process holds one of the cores.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController


class _ThreadState(threading.local):
    outer_count: int | None = None  # Torch's thread count outside `limit_torch_threads`.


_state = _ThreadState()


@cache
def find_torch_symbol(name: str) -> Any:
    """Return the C function `name` of the libraries that torch links, or None."""
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


def get_thread_count() -> int:
    """Return torch's thread count, disregarding an enclosing `limit_torch_threads`."""
    return _state.outer_count or torch.get_num_threads()


@contextmanager
def limit_torch_threads(*, is_small: bool) -> Iterator[None]:
    """Give the calling thread's torch operations one thread if `is_small`, and otherwise all.

    `torch.set_num_threads` would also set the initial count of every thread that starts meanwhile.
    The settings used here are thread-local.
    """
    previous, previous_outer = torch.get_num_threads(), _state.outer_count
    count = 1 if is_small else get_thread_count()
    set_openmp_count = find_torch_symbol("omp_set_num_threads")
    if count == previous or set_openmp_count is None:
        yield
        return
    set_mkl_count = find_torch_symbol("MKL_Set_Num_Threads_Local") or (lambda _: 0)
    _state.outer_count = get_thread_count()
    previous_mkl = set_mkl_count(count)
    try:
        set_openmp_count(count)
        yield
    finally:
        set_openmp_count(previous)
        set_mkl_count(previous_mkl)
        _state.outer_count = previous_outer


def limit_blas_threads(*, is_small: bool) -> AbstractContextManager[object]:
    """Give NumPy's and SciPy's BLAS one thread in the block, if `is_small`."""
    # The count is process-wide, so overlapping blocks in two threads would restore a wrong one.
    if is_small and threading.current_thread() is threading.main_thread():
        return _find_openblas().limit(limits=1)
    return nullcontext()


@cache
def _find_openblas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (the controller sees only loaded libraries)

    return ThreadpoolController().select(internal_api="openblas")
