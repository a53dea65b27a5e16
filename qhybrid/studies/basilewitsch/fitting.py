"""Initialization, training and scoring of the study's networks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid import circuits
from qhybrid.experiments.records import Record
from qhybrid.program.qnn import QNN
from qhybrid.studies.basilewitsch.data import BalancedSplit, get_alternating_labels
from qhybrid.training.fitting import Loss
from qhybrid.training.loop.model_stack import ModelStack
from qhybrid.training.restarts import fit_restarts
from qhybrid.training.spec import TrainingSpec


def create_restart_generators(seed: int, restart_count: int) -> list[np.random.Generator]:
    """Return an independent random generator for each restart."""
    return [np.random.default_rng([seed, index]) for index in range(restart_count)]


@torch.no_grad()
def initialize_glorot(model: nn.Sequential, generator: np.random.Generator) -> nn.Sequential:
    """Initialize the classical layers as Keras does: Glorot-uniform weights and zero biases."""
    for layer in model:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            weight = layer.weight
            bound = (6 / (weight[0].numel() + weight[:, 0].numel())) ** 0.5
            weight.copy_(torch.from_numpy(generator.uniform(-bound, bound, weight.shape)))
            if layer.bias is not None:
                layer.bias.zero_()
    return model


def count_parameters(model: nn.Module) -> int:
    """Return the number of parameters of `model`."""
    return sum(parameter.numel() for parameter in model.parameters())


def compute_squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    """Return the mean squared error. Adam is scale-invariant, so this matches the sum of Eq. 10."""
    return (outputs[..., 0] - labels).square().mean()


def train_and_validate(
    models: Sequence[nn.Module],
    split: BalancedSplit,
    epochs: int,
    learning_rate: float,
    loss: Loss | None = None,
    batch_size: int = 32,
) -> tuple[np.ndarray, np.ndarray]:
    """Train `models` with Adam at a constant rate, and return validation accuracies and losses.

    Without `loss`, a model outputs two logits. With it, a model outputs one value, and predicts
    class 1 above 0.5.
    """
    spec = TrainingSpec(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, schedule="constant"
    )
    fit_restarts(models, split.train, get_alternating_labels(split.train), spec, loss=loss)
    outputs = ModelStack(models).infer(split.validation)
    labels = torch.from_numpy(get_alternating_labels(split.validation))
    predicted = outputs.argmax(-1) if loss is None else outputs[..., 0] > 0.5
    losses = [(loss or nn.functional.cross_entropy)(output, labels).item() for output in outputs]
    return (predicted == labels).double().mean(1).numpy(), np.array(losses)


def summarize_restarts(accuracies: np.ndarray, losses: np.ndarray) -> Record:
    """Return the paper's statistics of the `accuracies` and `losses` of a model's restarts."""
    return {
        "accuracy": round(float(accuracies.mean()), 12),
        "variance": round(float(accuracies.var()), 12),
        "loss": float(losses.mean()),
        "accuracies": accuracies.tolist(),
    }


def compute_concurrences(qnn: QNN, initial: np.ndarray, trained: np.ndarray) -> Record:
    """Compute Eqs. 18 and 19, averaged over the restarts: the rows of `initial` and `trained`."""
    if not (gate_count := qnn.circuit.num_nonlocal_gates()):
        return {"entangling_gates": 0}
    before, after = (
        float(np.mean([circuits.mean_concurrence(qnn, row) for row in weights]))
        for weights in (initial, trained)
    )
    return {
        "entangling_gates": gate_count,
        "concurrence": after,
        "concurrence_change": after - before,
    }
