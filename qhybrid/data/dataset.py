"""Raw samples from a reader, and labeled datasets for a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from qhybrid.data.sample_names import NumberedNames
from qhybrid.data.schema import Schema

GroupKind = Literal["named", "identifier", "merged", "directory", "copies"]

MIN_GROUP_COUNT = 5
"""An identifier with fewer distinct values is a category, such as a site, and may be an input."""


@dataclass(frozen=True)
class GroupKey:
    """One source of evidence that samples belong together. `load_split` decides on its use.

    Attributes:
        name: The column as the header spells it, the array, or the directory level.
        kind: `"named"`: `DataSpec.named_group`, or one of the `group_columns` of a saved
            model; a column of the latter that the data lacks gives no key and no error.
            `"identifier"`: any other column of names or codes in which a value repeats, even an
            ignored one, and also when reading with a model's schema; not one in `keep` or
            `categorical`. `"merged"`: a column with vertically merged cells, with one code for
            each merged range. `"directory"`: a sub-directory. `"copies"`: equal inputs, with
            no `values`. A column may give two keys.
        codes: Integers `(n,)`, equal for samples that belong together, and -1 where the value is
            missing.
        values: The text of each code, normalized so that it is equal in every file and format.
    """

    name: str
    kind: GroupKind
    codes: np.ndarray
    values: Sequence[str]

    @classmethod
    def from_values(cls, name: str, kind: GroupKind, texts: Sequence[str]) -> "GroupKey":
        """Build a key from each sample's normalized text, which is empty if it is missing."""
        code_by_text = {"": -1}
        codes = np.array(
            [code_by_text.setdefault(text, len(code_by_text) - 1) for text in texts], np.intp
        )
        return cls(name, kind, codes, list(code_by_text)[1:])


@dataclass(frozen=True)
class Samples:
    """Raw samples, as returned by a reader.

    Attributes:
        inputs: Rows `(n, features)` in float64, or images `(n, channels, height, width)` in
            uint8, uint16 or float32.
        schema: Describes the inputs.
        targets: Labels or numbers as the source has them; None when reading for prediction.
        names: The file or row of each sample, or None if only its index is known.
        held_out: Boolean mask of the test samples, if the source has a predefined split.
        notes: Messages for the user about data that the reader excluded or changed.
        groups: Integers `(n,)`, equal for samples with one value of the named group, and distinct
            where it is missing, numbered as in release 0.2.0. The split depends on the numbering.
        group_keys: The candidate keys for grouping the samples.
    """

    inputs: np.ndarray
    schema: Schema
    targets: np.ndarray | None = None
    names: list[str] | NumberedNames | None = None
    held_out: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    group_keys: tuple[GroupKey, ...] = ()

    def with_notes(self, notes: tuple[str, ...]) -> "Samples":
        """Return a copy with notes prepended.

        Args:
            notes: The messages to insert before the existing ones.
        """
        return replace(self, notes=notes + self.notes)


@dataclass(frozen=True)
class Dataset:
    """Samples with encoded targets, for training or evaluation.

    Attributes:
        inputs: Rows `(n, features)` or images `(n, channels, height, width)`.
        targets: Indices `(n,)` into `schema.labels` or, for regression, floats.
        schema: Describes the inputs and the target.
        groups: Group numbers `(n,)`, not always consecutive. No split divides a group. None means
            that all samples are independent.
        names: Strings `(n,)`: the file or row that each sample came from.
        group_keys: The keys that formed `groups`. A saved model stores hashes of their values.
        grouped_by: A description of each source that formed `groups`.
    """

    inputs: np.ndarray
    targets: np.ndarray
    schema: Schema
    groups: np.ndarray | None = None
    names: np.ndarray | NumberedNames | None = None
    group_keys: tuple[GroupKey, ...] = ()
    grouped_by: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def num_groups(self) -> int:
        """The number of independent units: groups or, without groups, samples."""
        if self.groups is None:
            return len(self)
        return len(np.unique_counts(self.groups).counts)  # sorts, which is faster than hashing

    @property
    def strata(self) -> np.ndarray:
        """Each sample's class `(n,)`; zeros for regression."""
        return self.targets if self.schema.labels else np.zeros(len(self), int)

    def take(self, rows: np.ndarray | slice) -> "Dataset":
        """Return a subset of the samples, with their groups and names.

        Args:
            rows: Indices, a boolean mask or a slice.
        """
        groups, names = (
            None if array is None else array[rows] for array in (self.groups, self.names)
        )
        keys = tuple(replace(key, codes=key.codes[rows]) for key in self.group_keys)
        inputs, targets = self.inputs[rows], self.targets[rows]
        return Dataset(inputs, targets, self.schema, groups, names, keys, self.grouped_by)
