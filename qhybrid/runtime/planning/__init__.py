"""Planning: the assignment of rows to tiles, and of circuits to jobs."""
