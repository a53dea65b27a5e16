"""Experiments that resume with the split, models, seeds and metric of an earlier release."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from qhybrid.comparison.baselines import LINEAR, QUANTUM_KERNEL
from qhybrid.comparison.experiment import CandidateModel, Experiment, FoldArrays
from qhybrid.comparison.networks import CNN
from qhybrid.comparison.report import ComparisonFindings
from qhybrid.comparison.results import ComparisonResults
from qhybrid.comparison.spec import ComparisonSpec
from qhybrid.comparison.verdict import FINDING_BY_SIGN
from qhybrid.data import Dataset, Split
from qhybrid.experiments.confidence_intervals import SamplingDesign
from qhybrid.experiments.records import Record
from qhybrid.experiments.result_store import read_version2_records
from qhybrid.experiments.runner import Runner
from qhybrid.experiments.trial import Result, Shared, Trial, derive_seed
from qhybrid.experiments.version1_splits import load_version1_split
from qhybrid.files import version2
from qhybrid.files.stored_names import encode_keys
from qhybrid.files.version1 import trials as version1
from qhybrid.training.spec import apply_version1_defaults

_VERSION1_NOTE = (
    "It also keeps that release's models, and scores them by unweighted accuracy or R²."
)


class Version2Experiment(Experiment):
    """The trials of format version 2 (release 0.2.0) for `spec`, on `split` if that is given."""

    def __init__(self, spec: ComparisonSpec, split: Split | None = None) -> None:
        super().__init__(version2.apply_defaults(spec), split)
        self.notes += (version2.NOTE,)

    def has_trials_in(self, directory: Path) -> bool:
        """Return whether `directory` has a version-2 trial on this experiment's training inputs."""
        stored_digests = {
            record["data"].get("inputs") for record in read_version2_records(directory)
        }
        fold = self._folds[0]
        return any(
            arrays["inputs"].digest in stored_digests for arrays in (fold.tuning, fold.final)
        )


@dataclass(frozen=True, eq=False)
class _Version1Trial(Trial):
    """A trial that is also looked up under the key that version 1 gave it."""

    @property
    def released_key(self) -> str:
        settings = encode_keys(self.function, self.call.settings)
        return version1.compute_comparison_key(self.name, settings, self.data)


class _Version1Results(ComparisonResults):
    """Version 1 stored no logits, and did not test against the constant baseline."""

    def compute_additional_metrics(self, name: str) -> Record:
        return {}

    @property
    def predictions(self) -> list[Record]:
        return []

    @property
    def _comparison_count(self) -> int:
        return super()._comparison_count - 1


class Version1Experiment(Experiment):
    """The trials of format version 1 (release 0.1.0) for `spec`. Only they reuse its results."""

    _results_type = _Version1Results

    def __init__(self, spec: ComparisonSpec) -> None:
        super().__init__(apply_version1_defaults(spec), load_version1_split(spec.data))
        self.notes += (_VERSION1_NOTE,)
        self._training = self.spec.training.resolved(self._sample_counts["training"])

    def has_trials_in(self, directory: Path) -> bool:
        """Return whether `directory` has version-1 trials for this data and model."""
        (fold,) = self._folds
        input_digests = [arrays["inputs"].released_digest for arrays in (fold.tuning, fold.final)]
        return version1.has_trials(directory, input_digests, self.spec.model, self._training)

    def was_begun_in(self, directory: Path) -> bool:
        """Return whether release 0.1.0 started this same comparison in `directory`."""
        (fold,) = self._folds
        arrays = *fold.final.values(), Shared(fold.scaled_targets)
        digests = [shared.released_digest for shared in arrays]
        settings = dict(self.spec) | {"training": self._training, "samples": self._sample_counts}
        return version1.has_comparison(directory, settings, digests, self.spec.model.circuit)

    def _build_findings(self, results: ComparisonResults) -> ComparisonFindings:
        """Omit the constant baseline from the table, and judge by each gain's sign alone."""
        findings = super()._build_findings(results)
        hybrid, *baselines, _ = findings.table
        table = [
            {**row, "finding": FINDING_BY_SIGN[results.differences[row["model"]].sign]}
            for row in baselines
        ]
        return replace(findings, table=[hybrid, *table])

    @property
    def _advice_devices(self) -> list[str]:
        return []

    @property
    def _seeds(self) -> list[int]:
        return [derive_seed(self._training.seed, index) for index in range(self.spec.compare.seeds)]

    def _prepare_fold_arrays(self, runner: Runner) -> tuple[list[FoldArrays], list[FoldArrays]]:
        tuning, final = self._reduce_features(runner, [self._folds[0].tuning, self._folds[0].final])
        return [tuning], [final]

    def _get_sampling_design(
        self, data: Dataset, *, is_cross_validated: bool = False
    ) -> SamplingDesign:
        return SamplingDesign()

    def _select_candidates(self, arrays: FoldArrays) -> dict[str, CandidateModel]:
        candidates = super()._select_candidates(arrays)
        return {
            name: candidate
            for name, candidate in candidates.items()
            if name not in (CNN, LINEAR, QUANTUM_KERNEL)
        }

    def _shuffle_test_indices(self, generator: np.random.Generator) -> np.ndarray:
        return generator.permutation(self._sample_counts["test"])

    def _create_trial(
        self, function: Callable[..., Result], arguments: Record, cost: float = 1.0, **keyed_by: Any
    ) -> Trial:
        return _Version1Trial(function, arguments, cost, keyed_by=keyed_by | {"release": "0.1.0"})
