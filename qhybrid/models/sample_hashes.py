"""Content hashes of a model's training samples, to recognize them in any later data set."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Self

import numpy as np
import torch

from qhybrid.data import Dataset
from qhybrid.data.dataset import GroupKey
from qhybrid.data.images.decoding import is_image_name
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import stored_as
from qhybrid.models.group_hashes import TrainedGroups, add_groups, hash_bytes, mark_trained_groups
from qhybrid.models.layers import UnitPixels

_MAX_VALUES_PER_CHUNK = 2**20
_DCT_SIZE = 8  # Coefficients per axis, so that their signs fill 64 bits.
_MAX_HAMMING_DISTANCE = 12


def _create_empty_hashes() -> np.ndarray:
    return np.empty(0, np.uint64)


def _create_empty_perceptual_hashes() -> np.ndarray:
    return np.empty((0, 2), np.uint64)


@stored_as("SampleMemory")
@dataclass(frozen=True)
class SampleHashes:
    """64-bit hashes of training samples.

    Attributes:
        input_hashes: The distinct hashes of the training inputs.
        held_out_duplicates: A hash of input and target for each held-out sample whose input equals
            a training input. Table rows may repeat, and this many copies were not trained on.
        trained_duplicates: The same hash for each training copy of those samples.
        last_fingerprint: The fingerprint of the inputs last added, to avoid hashing them again.
        perceptual_hashes: For each training image file, a hash of its name and its pHash,
            `(files, 2)` in ascending order. Both survive resizing and compression.
        groups: The training samples' values of each key that they were grouped by.
    """

    input_hashes: np.ndarray = field(default_factory=_create_empty_hashes)
    held_out_duplicates: np.ndarray = field(default_factory=_create_empty_hashes)
    trained_duplicates: np.ndarray = field(default_factory=_create_empty_hashes)
    last_fingerprint: str = ""
    perceptual_hashes: np.ndarray = field(default_factory=_create_empty_perceptual_hashes)
    groups: tuple[TrainedGroups, ...] = ()

    @property
    def group_kinds(self) -> dict[str, str]:
        """The name and kind of each key in `groups`, as `load_split` takes them."""
        return {groups.name: groups.kind for groups in self.groups}

    def add_training_inputs(self, inputs: np.ndarray) -> Self:
        """Return a copy that also records the training images or rows `inputs`."""
        if (fingerprint := compute_fingerprint(inputs)) == self.last_fingerprint:
            return self
        input_hashes = np.union1d(self.input_hashes, _hash_inputs(inputs))
        return type(self)(
            input_hashes,
            last_fingerprint=fingerprint,
            perceptual_hashes=self.perceptual_hashes,
            groups=self.groups,
        )

    def add_split(self, train: Dataset, test: Dataset) -> Self:
        """Return a copy that also records `train` as trained on and `test` as held out."""
        train_hashes, test_hashes = _hash_inputs(train.inputs), _hash_inputs(test.inputs)
        input_hashes, labeled_hashes = (
            np.union1d(self.input_hashes, train_hashes),
            _mix_in_targets(train_hashes, train),
        )
        held_out_duplicates = np.sort(
            _mix_in_targets(test_hashes, test)[np.isin(test_hashes, input_hashes)]
        )
        trained_duplicates = np.sort(labeled_hashes[np.isin(labeled_hashes, held_out_duplicates)])
        perceptual_hashes = np.unique(
            np.concatenate([self.perceptual_hashes, _compute_perceptual_hashes(train)]), axis=0
        )
        fingerprint = compute_fingerprint(train.inputs)
        hashes = type(self)(
            input_hashes,
            held_out_duplicates,
            trained_duplicates,
            fingerprint,
            perceptual_hashes,
            self.groups,
        )
        return hashes.add_groups(train.group_keys)

    def add_groups(self, keys: Sequence[GroupKey]) -> Self:
        """Return a copy that also records the groups in `keys`."""
        return replace(self, groups=add_groups(self.groups, keys))

    def mark_trained_samples(
        self, data: Dataset, preferred: Sequence[int] | np.ndarray = ()
    ) -> np.ndarray:
        """Return the mask of the samples of `data` that were trained on, or whose group was.

        Among partly held-out duplicates, the indices `preferred` count as the held-out ones.
        """
        input_hashes = _hash_inputs(data.inputs)
        labeled_hashes = _mix_in_targets(input_hashes, data)
        order = np.lexsort((np.isin(np.arange(len(data)), preferred), labeled_hashes))
        sorted_hashes = labeled_hashes[order]
        # Among duplicates, the first copies count as trained on, and the next as held out.
        duplicate_rank = np.arange(len(order)) - np.searchsorted(sorted_hashes, sorted_hashes)
        duplicate_rank -= _count_occurrences(self.trained_duplicates, sorted_hashes)
        is_trained = np.isin(input_hashes, self.input_hashes)
        if len(self.perceptual_hashes) and len(
            perceptual_hashes := _compute_perceptual_hashes(data)
        ):
            is_trained |= _match_perceptual_hashes(perceptual_hashes, self.perceptual_hashes)
        is_trained[
            order[
                (duplicate_rank >= 0)
                & (duplicate_rank < _count_occurrences(self.held_out_duplicates, sorted_hashes))
            ]
        ] = False
        return is_trained | mark_trained_groups(self.groups, data.group_keys, len(data))

    def to_saved(self) -> dict[str, Any]:
        """Serialize for a model file. The keys are part of the file format."""
        return {
            "trained": self.input_hashes,
            "twins": self.held_out_duplicates,
            "trained_twins": self.trained_duplicates,
            "latest": self.last_fingerprint,
            "looks": self.perceptual_hashes,
            "groups": [groups.to_record() for groups in self.groups],
        }

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        """Invert `to_saved`. Files before format version 3 have no `groups`."""
        return cls(
            input_hashes=saved["trained"],
            held_out_duplicates=saved["twins"],
            trained_duplicates=saved["trained_twins"],
            last_fingerprint=saved["latest"],
            perceptual_hashes=saved.get("looks", _create_empty_perceptual_hashes()),
            groups=tuple(map(TrainedGroups.from_record, saved.get("groups", ()))),
        )


def _hash_inputs(inputs: np.ndarray) -> np.ndarray:
    """Hash each sample as float32, with normalized pixels, so that its file type is irrelevant."""
    chunk_size = max(1, _MAX_VALUES_PER_CHUNK // max(1, inputs[:1].size))
    hashes: list[bytes] = []
    for start in range(0, len(inputs), chunk_size):
        chunk = torch.tensor(inputs[start : start + chunk_size])
        values = (UnitPixels()(chunk) if chunk.ndim == 4 else chunk).float().flatten(1).numpy()
        # Canonicalize -0.0 (by adding zero) and the bit patterns of NaN.
        values = np.ascontiguousarray(np.where(np.isnan(values), np.nan, values + 0))
        hashes += map(hash_bytes, values)
    return np.frombuffer(b"".join(hashes), "<u8")


def _compute_perceptual_hashes(data: Dataset) -> np.ndarray:
    """Compute the hash of each image file's stem, and its pHash: the signs of its 8x8 DCT block."""
    if data.names is None or data.inputs.ndim != 4 or not all(map(is_image_name, data.names)):
        return _create_empty_perceptual_hashes()
    vertical_basis, horizontal_basis = (
        np.cos(np.pi * np.outer(np.arange(_DCT_SIZE), np.arange(side) + 0.5) / side)
        # An axis has no more frequencies than pixels.
        * (np.arange(_DCT_SIZE) < side)[:, None]
        for side in data.inputs.shape[2:]
    )
    hashes = (
        hash_bytes(os.fsencode(PurePath(name).stem))
        + np.packbits(vertical_basis @ image.sum(0) @ horizontal_basis.T > 0).tobytes()
        for name, image in zip(data.names, data.inputs, strict=True)
    )
    return np.frombuffer(b"".join(hashes), "<u8").reshape(-1, 2)


def _match_perceptual_hashes(hashes: np.ndarray, trained_hashes: np.ndarray) -> np.ndarray:
    """Mark the rows of `hashes` that match a row of `trained_hashes` in name and, nearly, in pHash.

    The pHash alone would match similar objects, and the name alone `1.png` of unrelated data sets.
    """
    name_hashes, image_hashes = trained_hashes.T.copy()
    starts, ends = (np.searchsorted(name_hashes, hashes[:, 0], side) for side in ("left", "right"))
    return np.array(
        [
            (np.bitwise_count(image_hashes[start:end] ^ image_hash) <= _MAX_HAMMING_DISTANCE).any()
            for image_hash, start, end in zip(hashes[:, 1], starts, ends, strict=True)
        ]
    )


def _mix_in_targets(hashes: np.ndarray, data: Dataset) -> np.ndarray:
    labels = data.schema.labels
    distinct_targets, target_indices = np.unique(data.targets, return_inverse=True)
    names = (
        str(labels[target] if labels else np.float32(target)).encode()
        for target in distinct_targets
    )
    return hashes ^ np.frombuffer(b"".join(map(hash_bytes, names)), "<u8")[target_indices]


def _count_occurrences(sorted_hashes: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    return np.searchsorted(sorted_hashes, hashes, "right") - np.searchsorted(sorted_hashes, hashes)
