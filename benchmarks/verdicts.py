"""The false-positive rate of `run_comparison`, on random labels.

Each part is photographed several times. The target is chance, and at most 3 findings in 20 draws.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from qhybrid.comparison import Comparison, ComparisonSpec
from qhybrid.comparison.results import CONSTANT_BASELINE
from qhybrid.spec import override
from qhybrid.studies import Runner

PART_COUNT = 80
EXPOSURE_COUNT = 4
SIDE = 12
DEFECTIVE_FRACTION = 0.3

# Whether the parts move between exposures, and the settings. "leak" shows what grouping prevents.
CASES = {
    "default": (False, {}),
    "group": (True, {"data.group": "surface"}),
    "folds": (True, {"data.group": "surface", "compare.folds": 3}),
    "leak": (False, {"data.group": "none"}),
}


def write_images(path, seed, has_jitter):
    generator = np.random.default_rng(seed)
    surfaces = gaussian_filter(generator.normal(size=(PART_COUNT, SIDE + 1, SIDE + 1)), (0, 1, 1))
    part = np.repeat(np.arange(PART_COUNT), EXPOSURE_COUNT)
    corners = generator.integers(1 + has_jitter, size=(len(part), 2))
    views = [
        surfaces[p, y : y + SIDE, x : x + SIDE] for p, (y, x) in zip(part, corners, strict=True)
    ]
    images = (120 + 100 * np.array(views)) * generator.uniform(0.7, 1.2, (len(part), 1, 1))
    images += generator.normal(0, 2, images.shape)
    labels = generator.permutation(np.arange(PART_COUNT) < DEFECTIVE_FRACTION * PART_COUNT).astype(
        int
    )
    # An array named as an identifier would group the default case, which tests near-duplicates.
    np.savez(path, x=images.clip(0, 255).astype(np.uint8), y=labels[part], surface=part)


def run_comparison(case, seed, runner, overrides):
    has_jitter, settings = CASES[case]
    with tempfile.TemporaryDirectory() as directory:
        write_images(path := Path(directory, "parts.npz"), seed, has_jitter)
        defaults = {"data.source": str(path), "data.seed": seed, "compare.device": "none"}
        return Comparison(override(ComparisonSpec(), defaults | settings | overrides)).measure(
            runner
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["default", "group"])
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    overrides = {"compare.seeds": options.seeds, "training.epochs": options.epochs}
    with Runner(workers=options.workers) as runner:
        for case in options.cases:
            outcomes = [
                run_comparison(case, seed, runner, overrides) for seed in range(options.draws)
            ]
            positive_count = sum(
                any(gain.sign for gain in outcome.differences.values()) for outcome in outcomes
            )
            print(
                f"{case}: a difference in {positive_count} of {options.draws} draws. "
                "Balanced accuracy:"
            )
            for name in filter(CONSTANT_BASELINE.__ne__, outcomes[0].entries):
                scores = [outcome.intervals[name].value for outcome in outcomes]
                error = np.std(scores) / np.sqrt(len(scores))
                print(f"  {name:20} {np.mean(scores):.3f} ± {error:.3f}", flush=True)


if __name__ == "__main__":
    main()
