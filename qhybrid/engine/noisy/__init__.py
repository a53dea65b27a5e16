"""The noisy engine, which represents a state by its Pauli expectation values."""

from qhybrid.engine.noisy.simulator import NoisySimulator

__all__ = ["NoisySimulator"]
