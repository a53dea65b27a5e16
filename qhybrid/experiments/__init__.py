"""Resumable trials, their executors and their statistics, for studies and comparisons."""
