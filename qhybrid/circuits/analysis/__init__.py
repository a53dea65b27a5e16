"""Gate counts, expressibility and entangling capability."""
