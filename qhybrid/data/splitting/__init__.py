"""Grouping of samples, and their assignment to training and test sets."""
