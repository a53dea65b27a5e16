"""Selection of a table's input, target and group columns."""
