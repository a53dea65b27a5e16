"""Compilation of a Program into fused gates, light cones or a Pauli propagation graph."""
