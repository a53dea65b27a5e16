"""The trials of method 1: random classical networks, random circuits and literature circuits."""

from collections.abc import Sequence
from itertools import pairwise
from math import pi

import numpy as np
import torch
from torch import nn

from qhybrid import circuits
from qhybrid.models import dense, infer, observable_qnn, random_dense
from qhybrid.program.qnn import QNN
from qhybrid.studies import Result, named
from qhybrid.studies.basilewitsch import fitting
from qhybrid.studies.basilewitsch.data import BalancedSplit
from qhybrid.studies.basilewitsch.fitting import (
    compute_squared_error,
    create_restart_generators,
    summarize_restarts,
)

CLASSICAL_LEARNING_RATE = 0.005
QUANTUM_LEARNING_RATE = 0.05

_GRID_POINTS = 48
_MAX_HIDDEN_WIDTH = 4


def sample_hidden_widths(seed: int) -> list[int]:
    """Return the hidden widths of the random classical network for `seed`."""
    layers = [layer for layer in random_dense(1, seed=seed) if isinstance(layer, nn.Linear)]
    return [layer.out_features for layer in layers[:-1]]


def pad_hidden_layers(network: nn.Sequential) -> nn.Sequential:
    """Pad each hidden layer of `network` to four neurons, so that networks can share a batch.

    The added neurons have zero input and output weights, so they get no gradient and the function
    is unchanged.
    """
    layers = [layer for layer in network if isinstance(layer, nn.Linear)]
    for before, after in pairwise(layers):
        padding = _MAX_HIDDEN_WIDTH - before.out_features
        before.weight = nn.Parameter(nn.functional.pad(before.weight.data, (0, 0, 0, padding)))
        before.bias = nn.Parameter(nn.functional.pad(before.bias.data, (0, padding)))
        after.weight = nn.Parameter(nn.functional.pad(after.weight.data, (0, padding)))
        before.out_features = after.in_features = _MAX_HIDDEN_WIDTH
    return network


@named(
    "qhybrid.studies.basilewitsch.networks.train_classical", "train validation seeds starts epochs"
)
def train_classical(
    train: np.ndarray, validation: np.ndarray, *, seeds: list[int], starts: int, epochs: int
) -> Result:
    """Train all restarts of several random networks of equal depth as one batch."""
    records: list[Result] = []
    models: list[nn.Sequential] = []
    for seed in seeds:
        hidden = sample_hidden_widths(seed)
        networks = [
            fitting.initialize_glorot(dense(train.shape[1], 1, hidden, seed=0), generator).append(
                nn.Sigmoid()
            )
            for generator in create_restart_generators(seed, starts)
        ]
        records.append({"hidden": hidden, "parameters": fitting.count_parameters(networks[0])})
        models += map(pad_hidden_layers, networks)
    accuracies, losses = fitting.train_and_validate(
        models,
        BalancedSplit(train, validation),
        epochs,
        CLASSICAL_LEARNING_RATE,
        compute_squared_error,
    )
    for index, record in enumerate(records):
        restarts = slice(index * starts, (index + 1) * starts)
        record |= summarize_restarts(accuracies[restarts], losses[restarts])
        if train.shape[1] == 2:
            record["surface"] = _evaluate_on_grid(models[restarts], accuracies[restarts])
    return {"records": records}


@named(
    "qhybrid.studies.basilewitsch.networks.train_random_circuit",
    "train validation seed max_qubits starts epochs",
)
def train_random_circuit(
    train: np.ndarray, validation: np.ndarray, seed: int, max_qubits: int, starts: int, epochs: int
) -> Result:
    """Train the random circuit for `seed`, from initial weights uniform in [-π, π]."""
    architecture = circuits.draw_pqc(train.shape[1], seed, max_qubits=max_qubits)
    qnn = architecture.qnn()
    generators = create_restart_generators(seed, starts)
    initial = np.array([generator.uniform(-pi, pi, qnn.num_weights) for generator in generators])
    models, record = _train_circuit(qnn, initial, BalancedSplit(train, validation), epochs)
    trained = np.array([model[0].weight.tolist() for model in models])  # type: ignore[operator]
    structures = {block.structure for block in architecture.blocks if block.entangler}
    record |= {
        # On two qubits, a chain already joins every pair.
        "structure": "all"
        if structures and architecture.num_qubits == 2
        else min(structures or {"none"}),
        "encoding": architecture.blocks[0].encoding_function,
    }
    if train.shape[1] == 2:
        record["surface"] = _evaluate_on_grid(models, record["accuracies"])
    return architecture.record() | record | fitting.compute_concurrences(qnn, initial, trained)


@named(
    "qhybrid.studies.basilewitsch.networks.train_literature_circuit",
    "train validation name num_qubits layers seed starts epochs",
)
def train_literature_circuit(
    train: np.ndarray,
    validation: np.ndarray,
    *,
    name: str,
    num_qubits: int,
    layers: int,
    seed: int,
    starts: int,
    epochs: int,
) -> Result:
    """Train a circuit from its published initial weights, with Eq. 8a's observable."""
    qnn = circuits.build(name, num_qubits=num_qubits, layers=layers, num_inputs=train.shape[1])
    # A circuit without weights gives the same run for every restart.
    generators = create_restart_generators(seed, starts if qnn.num_weights else 1)
    initial = np.array([circuits.literature_weights(qnn, generator) for generator in generators])
    return _train_circuit(qnn, initial, BalancedSplit(train, validation), epochs)[1] | {
        "layers": layers
    }


def _train_circuit(
    qnn: QNN, initial: np.ndarray, split: BalancedSplit, epochs: int
) -> tuple[list[nn.Sequential], Result]:
    models = [observable_qnn(qnn, seed=0) for _ in initial]
    for model, weights in zip(models, initial, strict=True):
        model[0].load_state_dict({"weight": torch.from_numpy(weights)})
    metrics = fitting.train_and_validate(
        models,
        split,
        epochs,
        QUANTUM_LEARNING_RATE,
        compute_squared_error,
        batch_size=len(split.train),
    )
    return models, summarize_restarts(*metrics) | {
        "parameters": fitting.count_parameters(models[0])
    }


def _evaluate_on_grid(
    models: Sequence[nn.Module], accuracies: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Return the most accurate restart's output on the unit square, indexed `[x2, x1]`."""
    coordinates = np.linspace(0, 1, _GRID_POINTS, dtype=np.float32)
    points = np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2)
    outputs = infer(models[int(np.argmax(accuracies))], points)
    return outputs.reshape(_GRID_POINTS, _GRID_POINTS).astype(np.float16)
