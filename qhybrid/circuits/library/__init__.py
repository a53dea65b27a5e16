"""The circuit builders, one module for each source."""
