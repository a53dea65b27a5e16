"""Trial functions that worker processes can import."""

import os
from pathlib import Path

import numpy as np
import psutil
import torch

from qhybrid.studies import Shared, Trial, named


def multiply_random_vector(matrix, seed, log_path=None, kill_file=None):
    """Append `seed` to `log_path`. If `kill_file` exists, delete it and kill this process."""
    if kill_file and Path(kill_file).exists():
        Path(kill_file).unlink()
        psutil.Process().kill()
    if log_path:
        with open(log_path, "a") as file:
            file.write(f"{seed}\n")
    vector = np.random.default_rng(seed).normal(size=len(matrix))
    values = (torch.tensor(matrix) @ torch.tensor(vector)).numpy()
    return {"values": values, "threads": torch.get_num_threads(), "process": os.getpid()}


def create_product_trials(trial_count, killed_seed=None, kill_file=None, **settings):
    matrix = Shared(np.random.default_rng(0).normal(size=(40, 40)))
    return [
        Trial(
            multiply_random_vector,
            {
                "matrix": matrix,
                "seed": seed,
                "kill_file": kill_file if seed == killed_seed else None,
                **settings,
            },
        )
        for seed in range(trial_count)
    ]


def echo_arguments(**arguments):
    return arguments


def raise_error(reason):
    raise ValueError(reason)


def overwrite_array(array):
    array[0] = 1


@named("tests.studies.sample_trials.summed")  # The name in tests/released/trials.zip.
def compute_sum(values, **settings):
    return {"sum": values.sum(), "values": values}
