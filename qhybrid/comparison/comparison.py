"""The entry point, which selects the experiment of the format version in the run directory."""

from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from qhybrid.comparison.experiment import Experiment
from qhybrid.comparison.report import ComparisonFindings
from qhybrid.comparison.spec import ComparisonSpec
from qhybrid.comparison.version1 import Version1Experiment, Version2Experiment
from qhybrid.data import Split
from qhybrid.experiments.result_store import read_version2_records
from qhybrid.experiments.runner import Runner
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.run_directory import MARKER_FILE, find_version2_run, list_sibling_directories
from qhybrid.files.version1.trials import collect_array_digests
from qhybrid.training.spec import to_version1_tables


class Comparison(Experiment):
    """A comparison of a hybrid model with its baselines on one data set. Call `run` to execute it.

    Args:
        spec: The settings of the data, the model, the training and the comparison.
        split: The samples to use instead of those that `spec.data` names.
    """

    def __init__(self, spec: ComparisonSpec, split: Split | None = None) -> None:
        super().__init__(spec, split)
        self._split = split
        self._requires_later_version = bool(
            split or spec.compare.folds or not to_version1_tables(spec)
        )

    def run(self, runner: Runner) -> ComparisonFindings:
        """Run the trials that are not stored yet, and return the table and the report.

        Args:
            runner: Executes and stores the trials.
        """
        return Experiment.run(self.resumed(runner.folder), runner)

    def resumed(self, folder: Path) -> Experiment:
        """Return the experiment of the release that started this comparison, or else `self`.

        Args:
            folder: The run directory to inspect.
        """
        if version1 := self._find_version1(folder):
            return version1
        create_version2 = partial(Version2Experiment, self.spec, self._split)
        if match := find_version2_run([folder], create_version2, compute_fingerprint):
            return match[0]
        # Only the command line writes a marker.
        if not (folder / MARKER_FILE).exists() and read_version2_records(folder):
            with suppress(ValueError):  # Version 2 rejects this data.
                if (version2 := create_version2()).has_trials_in(folder):
                    return version2
        return self

    def was_begun_in(self, folder: Path) -> bool:
        """Return whether release 0.1.0 started this same comparison in a directory.

        Args:
            folder: The run directory to inspect.
        """
        version1 = self._find_version1(folder)
        return version1 is not None and version1.was_begun_in(folder)

    def _find_version1(self, directory: Path) -> Version1Experiment | None:
        version1 = self._version1 if collect_array_digests(directory) else None
        return version1 if version1 and version1.has_trials_in(directory) else None

    @cached_property
    def _version1(self) -> Version1Experiment | None:
        with suppress(ValueError):  # Version 1 rejects this data.
            return None if self._requires_later_version else Version1Experiment(self.spec)
        return None


def locate_comparison(
    spec: ComparisonSpec, output_directory: Path | None
) -> tuple[Experiment, Path, Path | None]:
    """Find the experiment for `spec` and its run directory.

    Returns:
        The experiment; its directory, which is `output_directory` or by default one under `runs`;
        and the same directory if an earlier release created it, or else None.
    """
    prefix = Path("runs", f"compare-{Path(spec.data.source).stem}-")
    directories = [output_directory] if output_directory else list_sibling_directories(prefix)
    # Check version 2 first, since the current rules may reject data that it accepted.
    if match := find_version2_run(
        directories, partial(Version2Experiment, spec), compute_fingerprint
    ):
        return *match, match[1]
    comparison = Comparison(spec)
    earlier_directory = next(filter(comparison.was_begun_in, directories), None)
    output_directory = (
        output_directory
        or earlier_directory
        or Path(f"{prefix}{compute_fingerprint(comparison)[:8]}")
    )
    return comparison.resumed(output_directory), output_directory, earlier_directory
