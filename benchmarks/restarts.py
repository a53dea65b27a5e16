"""25 restarts of a small hybrid model as one batch, against one model. The target is 3x at most."""

import argparse
import copy

import numpy as np
import torch

from benchmarks.timing import measure_median_seconds
from qhybrid import circuits, models
from qhybrid.studies.kashif import spiral
from qhybrid.training import TrainingSpec, fit, fit_restarts

RESTART_COUNT = 25


def measure_restarts(features, epochs, seconds):
    data, qnn = spiral(features).train, circuits.sel(3, 2)
    spec = TrainingSpec(epochs=epochs, batch_size=8, learning_rate=0.001, schedule="constant")

    def build_model(seed):
        return models.hybrid_dense(features, 3, qnn, seed=seed)

    def fit_batched(restarts):
        fit_restarts(restarts, data.inputs, data.targets, spec, seeds=range(len(restarts)))

    def fit_single(model, seed):
        fit(model, data.inputs, data.targets, spec.model_copy(update={"seed": seed}))

    restarts = [build_model(seed) for seed in range(RESTART_COUNT)]
    single = copy.deepcopy(restarts[-1])
    fit_batched(restarts)
    fit_single(single, RESTART_COUNT - 1)
    pairs = zip(restarts[-1].parameters(), single.parameters(), strict=True)
    max_difference = max((a - b).abs().max().item() for a, b in pairs)

    calls = (
        lambda: fit_single(single, 0),
        lambda: fit_batched(restarts[:1]),
        lambda: fit_batched(restarts),
    )
    steps = epochs * spec.steps_per_epoch(len(data))
    return np.array(
        [measure_median_seconds(call, seconds) for call in calls]
    ) / steps * 1e6, max_difference


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    options = parser.parse_args()
    print(f"Microseconds a step on {torch.get_num_threads()} thread(s): 3 qubits, 2 SEL layers\n")
    print("| Features | fit, 1 | fit_restarts, 1 | fit_restarts, 25 | 25 / fit | 25 / 1 | Gap |")
    print("|---|---|---|---|---|---|---|")
    for features in (10, 110):
        (fit_time, single_time, batch_time), difference = measure_restarts(
            features, options.epochs, options.seconds
        )
        print(
            f"| {features} | {fit_time:.0f} | {single_time:.0f} | {batch_time:.0f} "
            f"| {batch_time / fit_time:.2f}x "
            f"| {batch_time / single_time:.2f}x | {difference:.0e} |"
        )
    print("\nThe gap is the largest difference of a weight, trained in the batch and alone.")


if __name__ == "__main__":
    main()
