"""Submission and tracking of jobs, within a budget."""
