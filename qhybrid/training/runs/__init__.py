"""Training runs and job files, and their output directories."""
