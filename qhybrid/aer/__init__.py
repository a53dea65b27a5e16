"""Qiskit Aer as a backend."""

from qhybrid.aer.backend import Aer

__all__ = ["Aer"]
