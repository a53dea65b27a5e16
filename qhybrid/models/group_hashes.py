"""The groups that a model was trained on, as hashes of their values."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qhybrid.data.dataset import GroupKey
from qhybrid.data.parsing.cell_values import normalize_name


@dataclass(frozen=True)
class TrainedGroups:
    """The values of one group key among the training samples.

    Attributes:
        name: The key's column, array or directory level.
        kind: As in `GroupKey`.
        hashes: The distinct 64-bit hashes of the values, in ascending order.
    """

    name: str
    kind: str
    hashes: np.ndarray

    def to_record(self) -> dict[str, Any]:
        """Serialize for a model file."""
        return {"name": self.name, "kind": self.kind, "hashes": self.hashes}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "TrainedGroups":
        """Invert `to_record`."""
        return cls(record["name"], record["kind"], record["hashes"])


def add_groups(
    trained: Sequence[TrainedGroups], keys: Sequence[GroupKey]
) -> tuple[TrainedGroups, ...]:
    """Return `trained` extended by the values in `keys`. The kind "named" is preserved."""
    by_name = {normalize_name(groups.name): groups for groups in trained}
    for key in keys:
        # A text that fills several merged ranges does not identify a range in another file.
        if key.kind == "merged" and len(set(key.values)) < len(key.values):
            continue
        kind: str = key.kind
        occurs = np.bincount(key.codes[key.codes >= 0], minlength=len(key.values)) > 0
        hashes = _hash_values(key)[occurs]
        if previous := by_name.get(normalize_name(key.name)):
            kind = "named" if previous.kind == "named" else kind
            hashes = np.concatenate([previous.hashes, hashes])
        by_name[normalize_name(key.name)] = TrainedGroups(key.name, kind, np.unique(hashes))
    return tuple(by_name.values())


def mark_trained_groups(
    trained: Sequence[TrainedGroups], keys: Sequence[GroupKey], sample_count: int
) -> np.ndarray:
    """Return the mask `(sample_count,)` of the samples that share a group value with `trained`."""
    is_trained = np.zeros(sample_count, bool)
    trained_names = {normalize_name(groups.name) for groups in trained}
    # A named column replaces one that the data lacks. Once trained on, it matches by name.
    named_keys = [key for key in keys if key.kind == "named"]
    renamed_keys = [key for key in named_keys if normalize_name(key.name) not in trained_names]
    for groups in trained:
        matching_keys = [
            key for key in keys if normalize_name(key.name) == normalize_name(groups.name)
        ]
        for key in (
            matching_keys or renamed_keys or (named_keys if groups.kind != "directory" else ())
        ):
            is_trained_value = np.append(np.isin(_hash_values(key), groups.hashes), False)
            is_trained |= is_trained_value[key.codes]  # The code -1 selects the appended False.
    return is_trained


def hash_bytes(content: Any) -> bytes:
    """Return the 64-bit hash that identifies a sample or a group in a model file."""
    return hashlib.sha256(content).digest()[:8]


def _hash_values(key: GroupKey) -> np.ndarray:
    texts = (value.encode(errors="surrogatepass") for value in key.values)
    return np.frombuffer(b"".join(map(hash_bytes, texts)), "<u8")
