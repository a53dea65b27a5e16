"""The files of a training run, and the selection of its directory."""

from functools import cache, partial
from pathlib import Path

from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.run_directory import CHECKPOINT_FILE as CHECKPOINT_FILE
from qhybrid.files.run_directory import (
    JOURNAL_FILE,
    MARKER_FILE,
    STAGING_DIRECTORY,
    RunIdentity,
    find_version2_run,
    list_sibling_directories,
    read_json,
)
from qhybrid.files.version1 import runs as version1
from qhybrid.training.runs.backend_spec import BackendSpec
from qhybrid.training.runs.run import Run, prepare, prepare_version
from qhybrid.training.runs.version1_split import METRICS_FILE, SETTINGS_FILE
from qhybrid.training.spec import RunSpec, to_version1_tables

MODEL_FILE = "model.qh"
LEARNING_CURVES_FILE = "learning-curves.png"
CONFUSION_MATRIX_FILE = "confusion-matrix.png"
SCATTER_PLOT_FILE = "predictions.png"
FEATURE_MAPS_FILE = "feature-maps.png"
PREDICTIONS_FILE = "predictions.csv"
WORST_ERRORS_FILE = "worst-mistakes.csv"
WORST_ERRORS_FIGURE_FILE = "worst-mistakes.png"

_FIGURE_FILES = (
    LEARNING_CURVES_FILE,
    CONFUSION_MATRIX_FILE,
    SCATTER_PLOT_FILE,
    FEATURE_MAPS_FILE,
    WORST_ERRORS_FIGURE_FILE,
)
_RESULT_FILES = (
    METRICS_FILE,
    CHECKPOINT_FILE,
    MODEL_FILE,
    JOURNAL_FILE,
    PREDICTIONS_FILE,
    WORST_ERRORS_FILE,
    *_FIGURE_FILES,
)


def locate_run(
    spec: RunSpec,
    original_spec: RunSpec,
    backend: BackendSpec,
    output_directory: Path | None,
    *,
    restart: bool,
) -> tuple[Run, RunIdentity, Path]:
    """Prepare the run, and select `output_directory`, an unfinished directory of it, or a new one.

    `original_spec` is `spec` as the user wrote it, by which version 1 identified its directories.
    With `restart`, no run of an earlier release is resumed.
    """
    stem = Path("runs", Path(spec.data.source).stem or "run")
    directories: list[Path] = []
    if not restart:
        directories = [output_directory] if output_directory else list_sibling_directories(stem)
    prepare_current = cache(partial(prepare, spec))

    def is_staged(directory: Path) -> bool:
        """Return whether this command began to overwrite `directory`, and must resume that run."""
        staged = read_json(directory / STAGING_DIRECTORY / MARKER_FILE).get("fingerprint")
        try:
            return staged is not None and staged == compute_fingerprint(prepare_current(), backend)
        except ValueError:  # The current rules reject this input, so nothing was staged.
            return False

    unfinished = [
        path for path in directories if not ((path / METRICS_FILE).exists() or is_staged(path))
    ]
    run, legacy_directory = (
        _find_version1_run(original_spec, backend, unfinished)
        or find_version2_run(
            unfinished,
            lambda: prepare_version(spec, 2),
            lambda run: compute_fingerprint(run, backend),
        )
        or (prepare_current(), None)
    )
    # A run that failed before its first checkpoint left only settings, which may be replaced.
    has_unrelated_settings = (
        output_directory
        and not {"data", "training"} <= read_json(output_directory / SETTINGS_FILE).keys()
    )
    result_files: tuple[str, ...] = (
        (*_RESULT_FILES, SETTINGS_FILE) if has_unrelated_settings else _RESULT_FILES
    )
    run_identity = RunIdentity(
        compute_fingerprint(run, backend),
        result_files,
        completion_file=METRICS_FILE,
        legacy_directory=legacy_directory,
    )
    directory = output_directory or legacy_directory or run_identity.select_directory(stem)
    return run, run_identity, directory


def _find_version1_run(
    spec: RunSpec, backend: BackendSpec, directories: list[Path]
) -> tuple[Run, Path] | None:
    if (tables := to_version1_tables(spec)) is None:
        return None
    expected = version1.build_train_settings(tables, backend.model_dump(exclude_unset=True))
    directory = next(
        (path for path in directories if read_json(path / SETTINGS_FILE) == expected), None
    )
    return (prepare_version(spec, 1), directory) if directory else None
