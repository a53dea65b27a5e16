"""The state of a training run between two steps."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from qhybrid.files.archive import (
    MALFORMED_FILE_ERRORS,
    create_corruption_error,
    read_archive,
    write_archive,
)
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import decode_keys, encode_keys, get_stored_keys, stored_as
from qhybrid.files.version1.checkpoints import compute_checkpoint_hash
from qhybrid.models import circuits_of
from qhybrid.models.fingerprinting import serialize_model_identity
from qhybrid.program import lower
from qhybrid.storage.objects import convert_to_array
from qhybrid.training.loop.loss_fingerprint import LossFingerprint
from qhybrid.training.loop.version2_loss import list_version2_identities
from qhybrid.training.spec import TrainingSpec


@stored_as("Progress", "done loss_sum history validation")
@dataclass
class Progress:
    """The position of a training run.

    Attributes:
        done: The number of completed steps.
        loss_sum: The summed loss of the current epoch.
        history: A record of each completed epoch.
        validation: The state of `EarlyStopping`, if there is a validation set.
    """

    done: int = 0
    loss_sum: Any = 0.0  # an array for restarts
    history: list[dict[str, float]] = field(default_factory=list)
    validation: dict[str, Any] = field(default_factory=dict)


class CheckpointMismatchError(ValueError):
    """The checkpoint belongs to another training run."""


class Checkpoint:
    """The file with the model, optimizer and progress of one run, which no other run may resume.

    Attributes:
        loss: A custom loss, which the training must call through this attribute.
    """

    def __init__(
        self,
        path: str | Path,
        model: torch.nn.Module,
        optimizer_state: Sequence[dict[str, torch.Tensor]],
        spec: TrainingSpec,
        data: Sequence[torch.Tensor],
        loss: Any = None,
    ) -> None:
        self.path, self.model, self._optimizer_state = Path(path), model, optimizer_state
        self._spec, self._data = spec, list(map(convert_to_array, data))
        self._original_loss = loss
        self.loss = None if loss is None else LossFingerprint(loss, model, data[1])
        # "NoneType" is what release 0.2.0 hashed for the default loss.
        self.fingerprint = self._compute_fingerprint("NoneType" if loss is None else "custom")
        # Labels and delays select noise, but the fingerprints of release 0.2.0 omit them.
        programs = (
            program for layer in model.modules() for program in getattr(layer, "programs", ())
        )
        self._markers_fingerprint = compute_fingerprint(
            [(program.labels, program.delays) for program in programs]
        )

    def write(self, progress: Progress) -> None:
        """Replace the file with the current state and `progress`."""
        state = self.model.state_dict()
        content = {
            "fingerprint": self.fingerprint,
            "markers": self._markers_fingerprint,
            "loss": self.loss and self.loss.get_record(),
            "progress": encode_keys(Progress, asdict(progress)),
            "model": _to_arrays({key: state[name] for key, name in self._map_state_keys().items()}),
            "optimizer": {
                index: _to_arrays(tensors) for index, tensors in enumerate(self._optimizer_state)
            },
        }
        write_archive(self.path, "checkpoint", content)

    def is_resumable(self) -> bool:
        """Return whether the file exists and belongs to this training run."""
        return self.path.exists() and self._matches_run(read_archive(self.path, "checkpoint"))

    def restore(self) -> Progress:
        """Restore the model and optimizer if the file exists, and return the progress."""
        if not self.path.exists():
            return Progress()
        content = read_archive(self.path, "checkpoint")
        if not self._matches_run(content):
            raise CheckpointMismatchError(
                f"{self.path} comes from a run with other data, another model, another start, "
                "another loss or other settings. Restore those, or start afresh with another "
                "checkpoint path or run directory"
            )
        try:
            names, weights = self._map_state_keys(), _to_tensors(content["model"])
            self.model.load_state_dict({names[key]: weight for key, weight in weights.items()})
            for index, state in content["optimizer"].items():
                for name, values in _to_tensors(state).items():
                    tensor = self._optimizer_state[int(index)][name]
                    tensor.copy_(values.view_as(tensor))
            return Progress(**decode_keys(Progress, content["progress"]))
        except MALFORMED_FILE_ERRORS as error:
            raise create_corruption_error(self.path, "checkpoint", error) from error

    def _compute_fingerprint(self, loss_identity: Any) -> str:
        return compute_fingerprint(
            serialize_model_identity(self.model), self._spec, self._data, loss_identity
        )

    def _matches_run(self, content: Any) -> bool:
        if (
            not isinstance(content, dict)
            or content.get("markers", self._markers_fingerprint) != self._markers_fingerprint
        ):
            return False
        stored = content.get("fingerprint")
        if stored == self.fingerprint:
            try:
                return self.loss is None or self.loss.accept_record(content["loss"])
            except MALFORMED_FILE_ERRORS as error:
                raise create_corruption_error(self.path, "checkpoint", error) from error
        if not stored or "loss" in content:  # Only formats 1 and 2 lack that key.
            return False
        if stored in map(self._compute_fingerprint, list_version2_identities(self._original_loss)):
            return True
        programs = map(lower, circuits_of(self.model))
        return stored == compute_checkpoint_hash(self._spec, self.model, programs, self._data)

    def _map_state_keys(self) -> dict[str, str]:
        """Map each stored key to the name of that entry in the model's `state_dict`."""
        layers, names = dict(self.model.named_modules(remove_duplicate=False)), {}
        for name in self.model.state_dict():
            path, dot, attribute = name.rpartition(".")
            names[
                path + dot + get_stored_keys(type(layers.get(path))).get(attribute, attribute)
            ] = name
        return names


def _to_arrays(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: convert_to_array(tensor) for name, tensor in tensors.items()}


def _to_tensors(arrays: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
