"""Storage and identification of results: archives, fingerprints and run directories."""
