"""Devices: calibration data, transpilation, tile selection and noise models."""
