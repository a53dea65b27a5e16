"""The built-in simulator, with and without noise. Importing it loads neither torch nor Numba."""

from qhybrid.engine.backend import Engine

__all__ = ["Engine"]
