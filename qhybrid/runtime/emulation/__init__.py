"""Simulation of a device's tiles under its noise. Imports nothing, since its modules load torch."""
