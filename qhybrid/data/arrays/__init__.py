"""NumPy and IDX files, and the built-in datasets."""
