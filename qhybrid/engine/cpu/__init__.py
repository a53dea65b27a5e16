"""The engine's CPU kernels, in Numba."""

from qhybrid.engine.cpu.simulator import CpuSimulator, get_cpu_simulator

__all__ = ["CpuSimulator", "get_cpu_simulator"]
