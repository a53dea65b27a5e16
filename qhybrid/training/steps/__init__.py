"""One optimizer step: eager, compiled with Numba, or replayed as a CUDA graph."""
