"""The trial functions for networks. Those that train never receive the test targets."""

import copy
import time
from dataclasses import asdict

import numpy as np

from qhybrid.comparison.networks import HYBRID, NetworkDesign
from qhybrid.comparison.spec import CompareSpec
from qhybrid.data import Dataset
from qhybrid.experiments.trial import Result, named
from qhybrid.flops import count_flops
from qhybrid.gradients import SPSA, ParameterShift, SimulatorBackward
from qhybrid.models import Predictor, infer
from qhybrid.models.predictor import as_tensor
from qhybrid.nn import use_backend
from qhybrid.nn.cost import estimate_cost
from qhybrid.runtime import Runtime
from qhybrid.training import TrainingSpec, batches, build_model, fit, fit_restarts
from qhybrid.training.advice.recommendation import advise
from qhybrid.training.loop.decision_threshold import DecisionThreshold


@named("compare.features", "design seed inputs targets unseen")
def reduce_features(
    design: NetworkDesign, seed: int, inputs: np.ndarray, targets: np.ndarray, unseen: np.ndarray
) -> Result:
    """Compute the scaled and reduced features that the hybrid model and its baselines share.

    Args:
        design: Specifies the reducer.
        seed: The reducer's random seed.
        inputs: The samples on which the reducer is fitted.
        targets: Their targets.
        unseen: Additional inputs to transform.
    """
    preprocess = build_model(design.model, design.create_dataset(inputs, targets), seed).preprocess
    parts = {"inputs": inputs, "unseen": unseen}
    return {name: infer(preprocess, part).astype(np.float32) for name, part in parts.items()}


@named("compare.networks", "design contender training seeds inputs targets unseen groups")
def train_networks(
    design: NetworkDesign,
    model_name: str,
    training: TrainingSpec,
    seeds: list[int],
    inputs: np.ndarray,
    targets: np.ndarray,
    unseen: np.ndarray,
    groups: np.ndarray | None = None,
) -> Result:
    """Train one network for each seed, and predict `unseen`.

    Args:
        design: Builds the networks.
        model_name: The network to build, such as `HYBRID`.
        training: The training settings.
        seeds: For each network, the seed that replaces `training.seed`.
        inputs: The training rows or images.
        targets: Their class indices or regression values.
        unseen: The inputs to predict.
        groups: The group of each training sample.
    """
    train = design.create_dataset(inputs, targets, groups)
    models = [design.build_network(model_name, train, seed) for seed in seeds]
    # Warm up on a copy, so that the training time excludes kernel compilation.
    one_step = TrainingSpec(epochs=1, batch_size=training.batch_size, gpu=training.gpu)
    _fit_models(
        copy.deepcopy(models[:1]), train.take(slice(training.batch_size)), one_step, seeds[:1]
    )
    start = time.thread_time()
    _fit_models(models, train, training, seeds)
    seconds = (time.thread_time() - start) / len(seeds)
    outputs = np.stack([infer(model, unseen) for model in models])
    network, sample = models[0].network, models[0].features(as_tensor(inputs[:1]))[0]
    return build_prediction_result(outputs, models) | {
        "seconds": seconds,
        "size": count_flops(network, sample).record(),
        "weights": {name: value.numpy() for name, value in network.state_dict().items()},
    }


def build_prediction_result(outputs: np.ndarray, models: list[Predictor]) -> Result:
    """Return `outputs` `(seeds, samples, n)`, the offsets of `models`, and their predictions."""
    zero_offsets = np.zeros(outputs.shape[-1])
    offsets = np.stack(
        [zero_offsets if model.offsets is None else model.offsets for model in models]
    )
    is_regression = outputs.shape[-1] == 1
    predictions = outputs[..., 0] if is_regression else (outputs + offsets[:, None]).argmax(-1)
    return {"outputs": outputs, "offsets": offsets, "predictions": predictions}


@named("compare.device", "design training settings inputs targets unseen")
def run_on_device(
    design: NetworkDesign,
    training: TrainingSpec,
    settings: CompareSpec,
    inputs: np.ndarray,
    targets: np.ndarray,
    unseen: np.ndarray,
    **trained: np.ndarray,
) -> Result:
    """Predict `unseen` under a device model's noise, and estimate inference and training costs.

    Args:
        design: Builds the hybrid model.
        training: The settings with which it was trained.
        settings: Specifies the device and the shot count.
        inputs: The training samples.
        targets: Their targets.
        unseen: The inputs to predict.
        **trained: The model's weights, and the `offsets` of its decision rule.
    """
    model = _restore_model(design, design.create_dataset(inputs, targets), training.seed, trained)
    runtime = Runtime(settings.device, shots=settings.shots, seed=training.seed)
    inference_cost = estimate_cost(model.eval(), as_tensor(unseen), runtime, False)
    costs = {f"inference on {len(unseen)} samples": inference_cost}
    first_batch = as_tensor(inputs[next(iter(batches(len(inputs), training)))])
    step_count = training.steps_per_epoch(len(inputs)) * training.num_epochs(len(inputs))
    for name, gradient in {
        "parameter shift": ParameterShift(),
        "SPSA": SPSA(seed=training.seed),
        "the simulator's gradients": SimulatorBackward(),
    }.items():
        cost = estimate_cost(model.train(), first_batch, runtime, gradient=gradient)
        costs[f"training by {name}"] = cost * step_count
    with use_backend(model, runtime.twin()):
        outputs = infer(model, unseen)
    return {
        "predictions": (model.choose(outputs) if model.schema.labels else outputs[:, 0])[None],
        "costs": [{"task": task} | asdict(cost) for task, cost in costs.items()],
    }


@named("compare.advice", "design device shots samples seed inputs targets unseen answers")
def recommend_shots(
    design: NetworkDesign,
    device: str,
    shots: int,
    samples: int | None,
    seed: int,
    inputs: np.ndarray,
    targets: np.ndarray,
    unseen: np.ndarray,
    unseen_targets: np.ndarray,
    **trained: np.ndarray,
) -> Result:
    """Return the fields of the `Advice` for the trained hybrid model on one device.

    Args:
        design: Builds the hybrid model.
        device: The name of a device model.
        shots: A shot count to evaluate in addition to the default ones.
        samples: The number of samples to simulate; see `advise`.
        seed: The model's seed, which also seeds the shots.
        inputs: The training samples.
        targets: Their targets.
        unseen: The test samples.
        unseen_targets: Their targets.
        **trained: The model's weights, and the `offsets` of its decision rule.
    """
    train = design.create_dataset(inputs, targets)
    test = design.create_dataset(unseen, unseen_targets)
    model = _restore_model(design, train, seed, trained)
    runtime = Runtime(device, shots=shots, seed=seed)
    return asdict(advise(model, train, test, [runtime], samples=samples, seed=seed))


def _restore_model(
    design: NetworkDesign, train: Dataset, seed: int, trained: dict[str, np.ndarray]
) -> Predictor:
    model = design.build_network(HYBRID, train, seed)
    model.offsets = trained.pop("offsets", None)
    # Match by position from the end, since version 1 stored the scaler's state first.
    names, values = reversed(model.network.state_dict()), reversed(trained.values())
    model.network.load_state_dict(dict(zip(names, map(as_tensor, values), strict=False)))
    return model


def _fit_models(
    models: list[Predictor], train: Dataset, training: TrainingSpec, seeds: list[int]
) -> None:
    inputs, targets, groups = train.inputs, train.targets, train.groups
    # Batching models gains nothing on images, and `recall` requires a complete predictor.
    if inputs.ndim > 2 or training.recall:
        for model, seed in zip(models, seeds, strict=True):
            fit(model, inputs, targets, training.model_copy(update={"seed": seed}), groups=groups)
        return
    # The networks train faster as one batch, without their predictors, so set the decision rules
    # here.
    DecisionThreshold(models, targets, np.zeros(len(targets), bool), training)
    typed_targets = targets if train.schema.labels else targets.astype(np.float32)
    networks = [model.network for model in models]
    fit_restarts(networks, inputs, typed_targets, training, seeds=seeds, groups=groups)
