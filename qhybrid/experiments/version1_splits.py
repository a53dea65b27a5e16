"""Train/test splits that let a run directory of an earlier format version resume."""

from pathlib import Path

from qhybrid.data import DataSpec, Split, load_split
from qhybrid.experiments.result_store import read_version2_records
from qhybrid.files import version2
from qhybrid.files.version1.splits import DATA_SETTINGS
from qhybrid.files.version1.trials import collect_array_digests

_VERSION1_NOTE = (
    "Release 0.1.0 created this directory, so its split is kept. "
    "A new directory uses the current split."
)


def load_version1_split(spec: DataSpec) -> Split:
    """Load and split the data with the defaults of version 1 for the fields that `spec` omits."""
    split = load_split(DataSpec.model_validate(DATA_SETTINGS | spec.model_dump(exclude_unset=True)))
    return split._replace(notes=(*split.notes, _VERSION1_NOTE))


def load_split_for_run(spec: DataSpec, run_directory: Path | None) -> Split:
    """Load and split the data of `spec` as the earliest release with trials in `run_directory`."""
    if run_directory and collect_array_digests(run_directory):
        return load_version1_split(spec)
    if run_directory and read_version2_records(run_directory):
        split = load_split(version2.apply_table_defaults(spec, "data"))
        return split._replace(notes=(*split.notes, version2.NOTE))
    return load_split(spec)
