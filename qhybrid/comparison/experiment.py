"""Tune each candidate model on a validation set, retrain it with several seeds, and test it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qhybrid.circuits import load
from qhybrid.comparison import baselines, trials
from qhybrid.comparison.networks import CLASSICAL, CNN, HYBRID, NetworkDesign
from qhybrid.comparison.report import ComparisonFindings, build_findings
from qhybrid.comparison.results import (
    CONSTANT_BASELINE,
    ComparisonResults,
    DeviceResult,
    ModelResult,
)
from qhybrid.comparison.spec import ComparisonSpec
from qhybrid.comparison.splits import TrialArrays, concatenate_datasets, create_folds
from qhybrid.data import Dataset, Split
from qhybrid.devices.calibration import serialize_device_model
from qhybrid.devices.catalog import get_device
from qhybrid.experiments.confidence_intervals import SamplingDesign, compute_sample_scores
from qhybrid.experiments.records import Record
from qhybrid.experiments.runner import Runner
from qhybrid.experiments.trial import Result, Shared, Trial, derive_seed
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.models import ModelSpec
from qhybrid.models.build import IMAGE_KINDS
from qhybrid.models.default_architecture import resolve_wide_circuit
from qhybrid.program import lower
from qhybrid.training import TrainingSpec
from qhybrid.training.advice.recommendation import Advice
from qhybrid.training.evaluation.predictions import interleave_by_class
from qhybrid.training.loop.device_placement import check_gpu
from qhybrid.training.preparation.model_builder import (
    create_pretrained_reducer,
    select_model_kind,
    suit_model,
    suit_training,
)
from qhybrid.training.runs.run import cache_features

_LEARNING_RATE_FACTORS = (1.0, 0.3, 3.0)  # The first wins a tie in the validation score.
_DECISION_RULE_FIELDS = {"balanced", "recall", "recall_class", "seed"}

Hyperparameter = float | str
"""The tuned value: a network's learning rate, or the family of a scikit-learn estimator."""


class CandidateModel(NamedTuple):
    """A model in the comparison.

    Attributes:
        hyperparameters: The values to try in tuning.
        uses_features: Whether it receives the shared scaled and reduced features, or raw samples.
        training: Its training settings.
    """

    hyperparameters: list[Any]
    uses_features: bool
    training: TrainingSpec

    def get_training_spec(self, learning_rate: Hyperparameter) -> TrainingSpec:
        """Return the training settings with the given `learning_rate`."""
        return self.training.model_copy(update={"learning_rate": learning_rate})


class FoldArrays(NamedTuple):
    """The arrays of one fold's tuning or final training.

    Attributes:
        samples: With the inputs as they were read.
        features: With the inputs scaled and reduced.
    """

    samples: TrialArrays
    features: TrialArrays


class Experiment:
    """Plans and runs the trials of a comparison.

    Args:
        spec: The settings of the data, the model, the training and the comparison.
        split: The samples to use instead of those that `spec.data` names.
    """

    _results_type: type[ComparisonResults] = ComparisonResults

    def __init__(self, spec: ComparisonSpec, split: Split | None = None) -> None:
        for name in spec.compare.all_devices:
            get_device(name)  # Reject a misspelled name before training starts.
        if spec.training.gpu:
            check_gpu()
        self.spec, (self._folds, self.notes) = spec, create_folds(spec, split)
        schema, arrays = self._folds[0].test.schema, self._folds[0].final
        # Resolve the architecture once, so that tuning and all folds use the same circuit.
        resolved = suit_model(
            resolve_wide_circuit(spec.model, *spec.compare.all_devices[:1]),
            Dataset(arrays["inputs"].array, arrays["targets"].array, schema),
        )
        model = resolved.model_copy(update={"kind": spec.model.kind})
        self._design = NetworkDesign(
            model=model, kind=select_model_kind(model, schema), source=schema
        )
        self._hashed_model_spec = _replace_paths_with_hashes(model)

    def identity(self) -> Any:
        """Return everything that determines the scores, with content hashes for file paths."""
        spec = self.spec
        # An omitted learning rate is resolved from the model, so it differs from an explicit
        # default.
        training = spec.training, "learning_rate" in spec.training.model_fields_set
        return (
            self._hashed_model_spec,
            training,
            spec.compare,
            spec.data.seed,
            self._design.source,
            self._folds,
        )

    @property
    def settings(self) -> Record:
        """The spec as JSON values, with the sample counts and the fingerprint."""
        derived = {"samples": self._sample_counts, "digest": compute_fingerprint(self)}
        derived["grouped_by"] = list(self._folds[0].test.grouped_by)
        return self.spec.model_dump(mode="json") | derived

    def run(self, runner: Runner) -> ComparisonFindings:
        """Run the trials that `runner` has not stored yet, and return the table and the report."""
        return self._build_findings(self.measure(runner))

    def measure(self, runner: Runner) -> ComparisonResults:
        """Run the trials on `runner`, and return the predictions of every seed on the test set."""
        tuning, final = self._prepare_fold_arrays(runner)
        candidates = self._select_candidates(final[0])
        selected, tuning_records = self._tune_hyperparameters(runner, candidates, tuning)
        plan = {
            (fold, name): self._create_training_trials(
                name, candidates[name], hyperparameter, self._seeds, final[fold]
            )
            for (fold, name), hyperparameter in selected.items()
        }
        results, folds = _run_trial_groups(runner, plan, "Training"), range(len(self._folds))
        model_results = {
            name: ModelResult.from_trials(
                " / ".join(
                    dict.fromkeys(_format_hyperparameter(selected[fold, name]) for fold in folds)
                ),
                [results[fold, name] for fold in folds],
                self._folds,
            )
            for name in candidates
        }
        model_results[CONSTANT_BASELINE] = ModelResult.from_constant_baseline(self._folds)
        test = concatenate_datasets(*(fold.test for fold in self._folds))
        fold_indices = np.repeat(folds, [len(fold.test) for fold in self._folds])
        hybrid = candidates[HYBRID]
        arguments = self._get_data_arguments(final[0], hybrid.uses_features)
        training = hybrid.get_training_spec(selected[0, HYBRID])
        device_result = self._evaluate_on_devices(
            runner, arguments, training, results[0, HYBRID][0]
        )
        sampling = self._get_sampling_design(test, is_cross_validated=len(folds) > 1)
        return self._results_type(
            model_results, test, sampling, fold_indices, tuning_records, training, device_result
        )

    def _build_findings(self, results: ComparisonResults) -> ComparisonFindings:
        settings = self.settings | {"training": results.training.model_dump(mode="json")}
        return build_findings(results, settings, self.notes)

    @property
    def _advice_devices(self) -> list[str]:
        """The device models for which a shot count is recommended."""
        return self.spec.compare.all_devices

    @property
    def _sample_counts(self) -> dict[str, int]:
        return {
            "training": len(self._folds[0].final["targets"].array),
            "validation": len(self._folds[0].validation),
            "test": sum(len(fold.test) for fold in self._folds),
        }

    @property
    def _seeds(self) -> list[int]:
        """The training seeds. The first is that of `qhybrid train`."""
        seed = self.spec.training.seed
        return [seed, *(derive_seed(seed, index) for index in range(1, self.spec.compare.seeds))]

    def _get_sampling_design(
        self, data: Dataset, *, is_cross_validated: bool = False
    ) -> SamplingDesign:
        return SamplingDesign(
            data.targets if data.schema.labels else None, data.groups, is_cross_validated
        )

    def _prepare_fold_arrays(self, runner: Runner) -> tuple[list[FoldArrays], list[FoldArrays]]:
        """Return each fold's arrays for tuning, and each fold's arrays for the final training."""
        final = self._reduce_features(runner, [fold.final for fold in self._folds])
        tuning = [
            FoldArrays(fold.tuning, fold.split_features_for_tuning(arrays.features))
            for fold, arrays in zip(self._folds, final, strict=True)
        ]
        return tuning, final

    def _reduce_features(self, runner: Runner, array_sets: list[TrialArrays]) -> list[FoldArrays]:
        """Pair each of `array_sets` with its scaled and reduced features."""
        if self._design.kind in IMAGE_KINDS:
            return list(map(FoldArrays, array_sets, array_sets))
        for arrays in array_sets:
            cache_features(self.spec, arrays["inputs"].array, arrays["unseen"].array)
        settings = {"design": self._design, "seed": self.spec.training.seed}
        plan = [
            self._create_trial(trials.reduce_features, settings | _omit_groups(arrays))
            for arrays in array_sets
        ]
        if self.spec.model.reducer == "pretrained" and len(plan) > 1:
            runner.run(plan[:1], "Running the backbone")  # Fills the cache for the other folds.
        return [
            FoldArrays(arrays, arrays | {name: Shared(array) for name, array in result.items()})
            for arrays, result in zip(array_sets, runner.run(plan, "Preprocessing"), strict=True)
        ]

    def _select_candidates(self, arrays: FoldArrays) -> dict[str, CandidateModel]:
        """Return the candidate models by name.

        The ablations and the parameter-matched baseline train like the hybrid model. The CNN gets
        the training settings that `qhybrid train` would resolve for it.
        """
        model, training = self.spec.model, self.spec.training
        # Augmentation precedes the reducer, which must then run in every step.
        uses_features = self._design.kind not in IMAGE_KINDS and not training.augments
        design, train = self._get_training_set(arrays, uses_features)
        hybrid = design.build_network(HYBRID, train, training.seed)
        # All folds use these settings, so they must not depend on this fold's targets.
        training = training.model_copy(update={"penalty_search": False})
        network = _create_network_candidate(suit_training(training, hybrid, train), uses_features)
        candidates = dict.fromkeys(design.list_network_names(hybrid), network)
        if design.source.image_shape:
            design, images = self._get_training_set(arrays, False)
            cnn = design.build_network(CNN, images, training.seed)
            candidates[CNN] = _create_network_candidate(suit_training(training, cnn, images), False)
        decision_rule = TrainingSpec(**network.training.model_dump(include=_DECISION_RULE_FIELDS))
        has_reducer = bool(model.reducer or model.components or design.kind == "qnn")
        is_table = design.source.image_shape is None
        estimators = baselines.select_estimators(
            len(train), has_reducer=has_reducer, is_table=is_table
        )
        for name, estimator in estimators.items():
            candidates[name] = CandidateModel(
                estimator.families, estimator.uses_features, decision_rule
            )
        return candidates

    def _get_training_set(
        self, fold_arrays: FoldArrays, uses_features: bool
    ) -> tuple[NetworkDesign, Dataset]:
        arguments = self._get_data_arguments(fold_arrays, uses_features)
        arrays = [
            arguments[name].array for name in ("inputs", "targets", "groups") if name in arguments
        ]
        return arguments["design"], arguments["design"].create_dataset(*arrays)

    def _get_data_arguments(self, arrays: FoldArrays, uses_features: bool) -> Record:
        """Return the design and the arrays that a candidate's trials receive."""
        design = self._design.model_copy(update={"is_reduced": uses_features})
        return {"design": design, **(arrays.features if design.is_reduced else arrays.samples)}

    def _tune_hyperparameters(
        self, runner: Runner, candidates: dict[str, CandidateModel], fold_arrays: list[FoldArrays]
    ) -> tuple[dict[tuple[int, str], Hyperparameter], list[Record]]:
        """Return the best hyperparameter by fold and candidate, and a record of every value."""
        seeds = [derive_seed(self.spec.training.seed, "tuning")]
        plan = {
            (fold, name): [
                self._create_training_trials(name, candidate, value, seeds, arrays)[0]
                for value in candidate.hyperparameters
            ]
            for fold, arrays in enumerate(fold_arrays)
            for name, candidate in candidates.items()
        }
        selected, records = {}, []
        for (fold, name), group in _run_trial_groups(runner, plan, "Tuning").items():
            validation, values = self._folds[fold].validation, candidates[name].hyperparameters
            sample_scores = [
                compute_sample_scores(result["predictions"], validation.targets) for result in group
            ]
            # Round, so that equal numbers of correct predictions tie in any summation order.
            sampling = self._get_sampling_design(validation)
            scores = sampling.compute_seed_scores(np.vstack(sample_scores)).round(12)
            selected[fold, name] = values[np.argmax(scores)]
            for value, score in zip(values, scores.tolist(), strict=True):
                record: Record = {"fold": fold + 1} if len(fold_arrays) > 1 else {}
                record |= {
                    "model": name,
                    "setting": _format_hyperparameter(value),
                    "validation_score": score,
                }
                records.append(record | {"chosen": value == selected[fold, name]})
        return selected, records

    def _create_training_trials(
        self,
        name: str,
        candidate: CandidateModel,
        hyperparameter: Hyperparameter,
        seeds: list[int],
        arrays: FoldArrays,
    ) -> list[Trial]:
        arguments = self._get_data_arguments(arrays, candidate.uses_features)
        if isinstance(hyperparameter, str):
            arguments |= {"family": hyperparameter, "training": candidate.training}
            return [
                self._create_trial(baselines.train_baseline, arguments | {"seed": seed})
                for seed in seeds
            ]
        arguments |= {"model_name": name, "training": candidate.get_training_spec(hyperparameter)}
        seed_batches = (
            [seeds] if arguments["inputs"].array.ndim == 2 else [[seed] for seed in seeds]
        )
        cost = 1.0 if name == CLASSICAL else 3.0
        return [
            self._create_trial(trials.train_networks, arguments | {"seeds": batch}, cost)
            for batch in seed_batches
        ]

    def _create_trial(
        self, function: Callable[..., Result], arguments: Record, cost: float = 1.0, **keyed_by: Any
    ) -> Trial:
        design = arguments["design"].model_copy(update={"model": self._hashed_model_spec})
        return Trial(function, arguments, cost, keyed_by=keyed_by | {"design": design})

    def _shuffle_test_indices(self, generator: np.random.Generator) -> np.ndarray:
        """Return the first fold's test indices in random order, interleaved by class."""
        test = self._folds[0].test
        order = generator.permutation(len(test))
        return interleave_by_class(order, test.targets) if test.schema.labels else order

    def _evaluate_on_devices(
        self, runner: Runner, arguments: Record, training: TrainingSpec, hybrid_result: Result
    ) -> DeviceResult | None:
        """Evaluate the first fold's first hybrid model under noise, and recommend shot counts."""
        settings, fold = self.spec.compare, self._folds[0]
        if not settings.all_devices:
            return None
        generator = np.random.default_rng(derive_seed(self.spec.data.seed, "device"))
        indices = self._shuffle_test_indices(generator)[: settings.device_samples]
        decision_rule = (
            {"offsets": hybrid_result["offsets"][0]} if "offsets" in hybrid_result else {}
        )
        arguments = _omit_groups(arguments) | hybrid_result["weights"] | decision_rule
        noisy_arguments = {"unseen": arguments["unseen"].array[indices], "settings": settings}
        plan: list[Any] = [
            (trials.run_on_device, settings.device, noisy_arguments | {"training": training})
        ]
        advice_arguments: Record = {"shots": settings.shots, "samples": settings.advice_samples}
        advice_arguments |= {"seed": self.spec.training.seed, "unseen_targets": fold.scaled_targets}
        for name in self._advice_devices:
            plan.append((trials.recommend_shots, name, advice_arguments | {"device": name}))
        result, *advice = runner.run(
            [
                self._create_trial(
                    function, arguments | extra_arguments, calibration=_hash_calibration(name)
                )
                for function, name, extra_arguments in plan
            ],
            "Running on device models",
        )
        samples = fold.test.take(indices)
        exact, noisy = (
            compute_sample_scores(fold.unscale_predictions(predictions), samples.targets)
            for predictions in (hybrid_result["predictions"][:1, indices], result["predictions"])
        )
        merged_advice = sum((Advice(**fields) for fields in advice), Advice([]))
        return DeviceResult(
            exact, noisy, self._get_sampling_design(samples), result["costs"], merged_advice
        )


def _create_network_candidate(training: TrainingSpec, uses_features: bool) -> CandidateModel:
    learning_rates = [training.learning_rate * factor for factor in _LEARNING_RATE_FACTORS]
    return CandidateModel(learning_rates, uses_features, training)


def _hash_calibration(device: str) -> str:
    return compute_fingerprint(serialize_device_model(get_device(device)))


def _replace_paths_with_hashes(model: ModelSpec) -> ModelSpec:
    """Return `model` with the paths of its circuit file and backbone replaced by content hashes."""
    if model.reducer == "pretrained":
        layer = create_pretrained_reducer(model)
        model = model.model_copy(
            update={"backbone": compute_fingerprint(layer.weights, layer.size)}
        )
    if not (model.circuit and Path(model.circuit).is_absolute()):
        return model
    program = lower(load(model.circuit, model.inputs))
    return model.model_copy(update={"circuit": compute_fingerprint(program), "inputs": None})


def _omit_groups(arguments: Record) -> Record:
    return {name: value for name, value in arguments.items() if name != "groups"}


def _format_hyperparameter(value: Hyperparameter) -> str:
    return value if isinstance(value, str) else f"rate {value:.3g}"


def _run_trial_groups[K](
    runner: Runner, groups: Mapping[K, list[Trial]], title: str
) -> dict[K, list[Result]]:
    results = iter(runner.run([trial for group in groups.values() for trial in group], title))
    return {name: [next(results) for _ in group] for name, group in groups.items()}
