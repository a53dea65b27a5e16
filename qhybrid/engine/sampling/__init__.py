"""Shot sampling. Imports nothing, since its modules load torch."""
