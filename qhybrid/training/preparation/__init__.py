"""Construction of a model and its preprocessing from a spec and training data."""
