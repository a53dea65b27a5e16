"""Preparation of the data and the model of a training run from its spec."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from qhybrid.data import Dataset, DataSpec, load_split
from qhybrid.data.loading import is_benchmark
from qhybrid.files import version2
from qhybrid.gradients import Gradient
from qhybrid.models import Predictor, infer
from qhybrid.models.fingerprinting import serialize_model_identity
from qhybrid.nn import QuantumModule
from qhybrid.nn.functional import validate_execution
from qhybrid.program.backend import Backend
from qhybrid.storage import load_predictor
from qhybrid.training.evaluation.metrics import evaluate
from qhybrid.training.fitting import Step, fit
from qhybrid.training.loop.augmentation import check_augmentation
from qhybrid.training.loop.checkpoint import Checkpoint, CheckpointMismatchError
from qhybrid.training.loop.decision_threshold import select_recall_class
from qhybrid.training.loop.device_placement import check_gpu, use_gpu
from qhybrid.training.loop.epochs import Samples
from qhybrid.training.loop.validation import ValidationSplit, select_validation_mask
from qhybrid.training.preparation.model_builder import (
    build_model,
    create_pretrained_reducer,
    suit_model,
    suit_training,
)
from qhybrid.training.preparation.preprocessing import fit_intensity_scaler
from qhybrid.training.runs.version1_split import recover_sample_hashes
from qhybrid.training.spec import RunSpec, TrainingSpec, apply_version1_defaults, to_version1_tables


@dataclass(frozen=True)
class Run:
    """A model, its data, and its training settings.

    Attributes:
        model: It is trained in place.
        train: The training samples.
        test: The test samples.
        training: The settings, with all data-dependent defaults resolved.
        notes: Messages for the user about how the data was read and split.
        is_held_out: Whether the model is known not to have been trained on any sample of `test`.
        spec: The spec that it was prepared from.
        checkpoint: The default checkpoint file of `fit`.
    """

    model: Predictor
    train: Dataset
    test: Dataset
    training: TrainingSpec
    notes: tuple[str, ...] = ()
    is_held_out: bool = True
    spec: RunSpec | None = None
    checkpoint: str | Path | None = None

    def identity(self) -> list[Any]:
        """Return everything that affects the results, but no paths, as a part of a fingerprint."""
        data = [
            (subset.inputs, subset.targets, subset.groups) for subset in (self.train, self.test)
        ]
        return [serialize_model_identity(self.model), self.model.schema, data, self.training]

    def settings_used(self) -> dict[str, Any]:
        """Return the resolved settings and the layers, as JSON data."""
        settings: dict[str, Any] = {"training": self.training.model_dump(mode="json")}
        if self.spec is not None and self.spec.model.file is None:
            settings["model"] = suit_model(self.spec.model, self.train).model_dump(mode="json")
        settings["grouped_by"] = list(self.train.grouped_by)
        layers = [" ".join(str(layer).split()) for layer in self.model.network.children()]
        return settings | {"input_shape": self.model.schema.input_shape, "layers": layers}

    def fit(
        self,
        *,
        checkpoint: str | Path | None = None,
        checkpoint_seconds: float = 2.0,
        validate: bool = False,
        before_step: Callable[[int], None] | None = None,
        on_step: Callable[[Step], None] | None = None,
    ) -> list[dict[str, float]]:
        """Train the model, and return the history, as `qhybrid.training.fit` does.

        Args:
            checkpoint: A file to resume from and to keep up to date. Default: the one passed to
                `prepare`, which must be given any file that an earlier release began.
            checkpoint_seconds: The interval between checkpoints.
            validate: Score the test set after each epoch, only to report it.
            before_step: Called with the number of completed steps.
            on_step: Called after each step.
        """
        checkpoint = checkpoint or self.checkpoint
        try:
            return fit(
                self.model,
                self.train.inputs,
                self.train.targets,
                self.training,
                groups=self.train.groups,
                validate=self._compute_test_scores if validate else None,
                before_step=before_step,
                on_step=on_step,
                checkpoint=checkpoint,
                checkpoint_seconds=checkpoint_seconds,
            )
        except CheckpointMismatchError as error:
            raise CheckpointMismatchError(
                f"{error}. If an earlier release began it, resume it with prepare(spec, "
                f"checkpoint={str(checkpoint)!r}), adding its backend= and gradient= if it had any"
            ) from None

    def _compute_test_scores(self) -> dict[str, float]:
        result = evaluate(self.model, self.test)
        return {"test_loss": result.loss, f"test_{result.metric}": result.score}


def prepare(
    spec: RunSpec,
    *,
    own_split: bool = False,
    checkpoint: str | Path | None = None,
    backend: Backend | None = None,
    gradient: Gradient | None = None,
) -> Run:
    """Read and split the data, and build the model or load it from its file.

    Args:
        spec: The data, model and training settings.
        own_split: Split as `spec` says, even if the test set then has samples that a saved model
            was trained on. By default, those samples move to the training set.
        checkpoint: The file that `Run.fit` resumes from and keeps up to date. If an earlier release
            began it for the same `spec`, the run gets that release's split, model and defaults.
        backend: The backend of the model's quantum layers. Default: the exact engine. A checkpoint
            matches only the backend and gradient that it was written with.
        gradient: The gradient method of those layers. Default: that of `backend`.
    """
    validate_execution(backend, gradient)

    def configure_run(run: Run) -> Run:
        if backend is not None or gradient is not None:
            _set_backend(run.model, backend, gradient)
        return replace(run, checkpoint=checkpoint)

    run = configure_run(_build_run(spec, own_split))
    if not checkpoint or not Path(checkpoint).exists() or _can_resume(run, checkpoint):
        return run
    # The file's format version is that of its last writer, not of the release that began the run.
    for version in (2, 1) if to_version1_tables(spec) else (2,):
        try:
            earlier_run = configure_run(prepare_version(spec, version))
        except ValueError:  # That release rejected this input, so it wrote no checkpoint.
            continue
        if _can_resume(earlier_run, checkpoint):
            return earlier_run
    return run


def _set_backend(model: Predictor, backend: Backend | None, gradient: Gradient | None) -> None:
    layers = [layer for layer in model.modules() if isinstance(layer, QuantumModule)]
    if not layers:
        raise ValueError("backend and gradient require a quantum layer, but the model has none")
    for layer in layers:
        layer.backend, layer.gradient = backend, gradient


def _can_resume(run: Run, path: str | Path) -> bool:
    samples = Samples.from_arrays(run.train.inputs, run.train.targets)
    data = ValidationSplit(samples, run.training, run.train.groups).get_fingerprint_tensors()
    return Checkpoint(path, run.model, (), run.training, data).is_resumable()


def prepare_version(spec: RunSpec, version: int) -> Run:
    """Call `prepare` with the defaults of the release that wrote format `version`, 1 or 2."""
    if version == 1:
        return prepare(apply_version1_defaults(spec), own_split=True)
    run = prepare(version2.apply_defaults(spec))
    return replace(run, notes=(*run.notes, version2.NOTE))


def _build_run(spec: RunSpec, own_split: bool) -> Run:
    if spec.training.gpu:
        check_gpu()
    if spec.model.file is None:
        train, test, notes = load_split(resolve_data_spec(spec))
        cache_features(spec, train.inputs, test.inputs)
        model = build_model(spec.model, train, spec.training.seed, held_out=test)
        training = _resolve_training_spec(spec.training, model, train)
        notes += _build_recall_notes(training, model, train)
        return Run(model, train, test, training, notes, spec=spec)
    if spec.training.recall:
        raise ValueError(
            f"recall={spec.training.recall} is tuned on samples that the weights were never "
            f"fitted on, so it needs a model that is trained anew, got file {spec.model.file}"
        )
    model = load_predictor(spec.model.file)
    sample_hashes = recover_sample_hashes(model, spec.model.file, spec.data)
    get_trained_mask = (
        sample_hashes.mark_trained_samples if sample_hashes and not own_split else None
    )
    group_kinds = sample_hashes.group_kinds if sample_hashes else None
    train, test, notes = load_split(
        spec.data, model.schema, trained=get_trained_mask, training_group_kinds=group_kinds
    )
    is_held_out = sample_hashes is not None and (
        not own_split or not sample_hashes.mark_trained_samples(test).any()
    )
    if not is_held_out:
        notes += (
            f"{spec.model.file.name} may have been trained on the samples that are scored here, "
            "so the score is not a held-out one. Train it anew for a score that is.",
        )
    # Training samples that are scored here must not be recorded as test duplicates.
    model.memory = sample_hashes and sample_hashes.add_split(
        train, test if is_held_out else test.take(slice(0))
    )
    # The model may have been trained on the validation samples, which would stop it at once. It
    # also must not get the higher learning rate of a new hybrid network.
    fine_tuning_settings = {
        "early_stopping": bool(spec.training.early_stopping),
        "learning_rate": spec.training.learning_rate,
    }
    training = _resolve_training_spec(
        spec.training.model_copy(update=fine_tuning_settings), model, train
    )
    return Run(model, train, test, training, notes, is_held_out, spec)


def resolve_data_spec(spec: RunSpec) -> DataSpec:
    """Return `spec.data`, with image files resized to the input size of a pretrained reducer."""
    data = spec.data
    is_directory = not is_benchmark(data) and Path(data.source).is_dir()
    if spec.model.reducer != "pretrained" or data.image_size or not is_directory:
        return data
    image_size = create_pretrained_reducer(spec.model).size
    return data.model_copy(update={"image_size": (image_size, image_size)})


def cache_features(spec: RunSpec, train: np.ndarray, test: np.ndarray) -> None:
    """Fill a pretrained reducer's cache with the features of `train` and `test`, on the GPU.

    Does nothing unless `spec` sets `gpu`.
    """
    if spec.training.gpu and spec.model.reducer == "pretrained" and train.ndim == 4:
        reducer = fit_intensity_scaler(train).append(create_pretrained_reducer(spec.model))
        with use_gpu(True, reducer):
            infer(reducer, train)
            infer(reducer, test)


def _resolve_training_spec(spec: TrainingSpec, model: Predictor, train: Dataset) -> TrainingSpec:
    """Resolve the defaults of `spec`, and raise the errors of `fit` before any cost estimate."""
    spec = suit_training(spec, model, train)
    check_augmentation(spec, model, train.inputs.shape[1:])
    return spec


def _build_recall_notes(spec: TrainingSpec, model: Predictor, train: Dataset) -> tuple[str, ...]:
    """Validate `spec.recall`, and return a note if its class has too few validation samples."""
    if not spec.recall:
        return ()
    is_validation = select_validation_mask(train.targets, spec, train.groups)
    class_index = select_recall_class(model, train.targets, is_validation, spec)
    is_counted = is_validation & (train.targets == class_index)
    count = is_counted.sum() if train.groups is None else len(np.unique(train.groups[is_counted]))
    if spec.recall <= count / (count + 1):
        return ()
    return (
        f"The recall rests on {count} {'sample' if train.groups is None else 'group'}(s) of its "
        f"class, which can vouch for {count / (count + 1):.2f} on average, not {spec.recall}",
    )
