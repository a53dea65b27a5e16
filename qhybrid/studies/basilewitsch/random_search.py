"""Method 1: reduce the data, train the random and literature networks, and transfer the best."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from qhybrid import circuits
from qhybrid.experiments.records import Record, filter_records, group_records
from qhybrid.studies import Runner, Shared, Trial, derive_seed
from qhybrid.studies.basilewitsch import analysis, network_trials
from qhybrid.studies.basilewitsch.analysis import (
    LITERATURE_CIRCUITS,
    StudyResults,
    select_best,
    select_random_circuits,
)
from qhybrid.studies.basilewitsch.data import (
    HYPERCUBE,
    BalancedSplit,
    ImageSet,
    reduce_images,
    sample_hypercube,
)
from qhybrid.studies.basilewitsch.settings import Settings

_PAPER_MAX_QUBITS = 8
_TRANSFER_DIMENSION = 4
_PAPER_MAX_SIZE = 2000
_INPUTS_PER_QUBIT_AND_LAYER = {"chebyshev": 1, "highdim": 3}


@dataclass
class _ReducedDataset:
    """One data set at one N and d. Each of its records includes the fields of `label`."""

    label: Record
    split: BalancedSplit
    runs_circuits: bool
    settings: Settings

    @cached_property
    def common_arguments(self) -> Record:
        training = {"starts": self.settings.starts, "epochs": self.settings.epochs}
        return self.split.to_trial_arrays() | training

    @property
    def max_qubits(self) -> int:
        return min(self.settings.max_qubits or _PAPER_MAX_QUBITS, self.label["dimension"])

    def derive_model_seed(self, *parts: object) -> int:
        return derive_seed(self.settings.seed, self.label, *parts)

    def estimate_circuit_cost(self, qubits: int, layers: int) -> float:
        row_count = self.settings.starts * len(self.split.train)
        row_seconds = 5e-10 * 2**qubits * self.label["dimension"] * layers
        return 0.03 + self.settings.epochs * (1e-3 + row_count * row_seconds)

    def create_circuit_trial(self, seed: int) -> Trial:
        architecture = circuits.draw_pqc(self.label["dimension"], seed, max_qubits=self.max_qubits)
        arguments = self.common_arguments | {"seed": seed, "max_qubits": self.max_qubits}
        cost = self.estimate_circuit_cost(architecture.num_qubits, architecture.layers)
        return Trial(network_trials.train_random_circuit, arguments, cost)


def compare_random_networks(
    image_sets: list[ImageSet], settings: Settings, runner: Runner
) -> StudyResults:
    """Run method 1 on `image_sets`, and on the hypercube if `settings.data` includes it."""
    datasets = list(_iterate_datasets(image_sets, settings, runner))
    plan = [entry for dataset in datasets for entry in _plan_trials(dataset)]
    outcomes = runner.run([trial for trial, _ in plan], "Random networks")
    networks = [
        label | record
        for (_, labels), outcome in zip(plan, outcomes, strict=True)
        for label, record in zip(labels, outcome.get("records", [outcome]), strict=True)
    ]
    boundaries = _select_boundaries(datasets, networks)
    networks = [
        {key: value for key, value in record.items() if key != "surface"} for record in networks
    ]
    return StudyResults(networks, _transfer_circuits(datasets, networks, runner), boundaries)


def _iterate_datasets(
    image_sets: list[ImageSet], settings: Settings, runner: Runner
) -> Iterator[_ReducedDataset]:
    def create_dataset(
        data: str, role: str, split: BalancedSplit, runs_circuits: bool
    ) -> _ReducedDataset:
        dimension = split.train.shape[1]
        label = {"data": data, "role": role, "size": split.size, "dimension": dimension}
        is_within_qubit_limit = dimension <= _PAPER_MAX_QUBITS or settings.max_qubits is not None
        return _ReducedDataset(label, split, runs_circuits and is_within_qubit_limit, settings)

    if HYPERCUBE in settings.data:
        for size, dimension in product(settings.sizes, settings.dimensions):
            yield create_dataset(
                HYPERCUBE, HYPERCUBE, sample_hypercube(dimension, size, settings.seed), True
            )

    reductions = {}
    for images in image_sets:
        max_components = min(len(images.pool), images.pool[0].size)
        if "pca" in settings.reducers and max(settings.dimensions) > max_components:
            raise ValueError(
                f"{images.name} has images and pixels for at most {max_components} principal "
                f"components, but d goes up to {max(settings.dimensions)}; lower --dimensions"
            )
        # The images do not depend on `sizes`, so a run with more sizes reuses the reducers.
        split = images.split.take_first(max(*settings.sizes, _PAPER_MAX_SIZE))
        common_arguments = split.to_trial_arrays() | {
            "pool": Shared(images.pool),
            "seed": settings.seed,
        }
        for reducer, dimension in product(settings.reducers, settings.dimensions):
            steps = settings.autoencoder_steps if reducer == "cae" else 0
            arguments = common_arguments | {
                "reducer": reducer,
                "dimension": dimension,
                "steps": steps,
            }
            cost = 1 + steps * images.pool[0].size * 6e-6
            reductions[images, reducer, dimension] = Trial(reduce_images, arguments, cost)
    for (images, reducer, _), features in runner.run_keyed(reductions, "Reducers").items():
        for size in images.clip_sizes(settings.sizes):
            runs_circuits = size in images.clip_sizes(settings.quantum_sizes)
            split = BalancedSplit(**features).take_first(size)
            yield create_dataset(f"{images.name}-{reducer}", images.role, split, runs_circuits)


def _plan_trials(dataset: _ReducedDataset) -> Iterator[tuple[Trial, list[Record]]]:
    """Yield the trials of `dataset`, each with the labels of the records that it returns."""
    settings, dimension = dataset.settings, int(dataset.label["dimension"])
    seeds = [dataset.derive_model_seed("classical", index) for index in range(settings.models)]
    architectures = [
        {"seed": seed, "layers": len(network_trials.sample_hidden_widths(seed))} for seed in seeds
    ]
    for layers, group in group_records(architectures, "layers").items():
        arguments = dataset.common_arguments | {
            "seeds": [architecture["seed"] for architecture in group]
        }
        row_count = len(dataset.split.train) * settings.epochs
        cost = row_count * (1e-5 + 4e-8 * layers * len(group) * settings.starts)
        labels = [dataset.label | {"family": "classical"} | architecture for architecture in group]
        yield Trial(network_trials.train_classical, arguments, cost), labels
    if not dataset.runs_circuits:
        return
    for seed in (dataset.derive_model_seed("quantum", index) for index in range(settings.models)):
        yield (
            dataset.create_circuit_trial(seed),
            [dataset.label | {"family": "quantum", "seed": seed}],
        )
    for name, layers in product(LITERATURE_CIRCUITS, settings.literature_layers):
        # With `max_qubits`, a shallow circuit may have too few gates to encode all features.
        if (
            _INPUTS_PER_QUBIT_AND_LAYER.get(name, dimension) * dataset.max_qubits * layers
            >= dimension
        ):
            circuit = {"name": name, "num_qubits": dataset.max_qubits, "layers": layers}
            arguments = (
                dataset.common_arguments
                | circuit
                | {"seed": dataset.derive_model_seed(name, layers)}
            )
            cost = dataset.estimate_circuit_cost(dataset.max_qubits, layers)
            trial = Trial(network_trials.train_literature_circuit, arguments, cost)
            yield trial, [dataset.label | {"family": name}]


def _select_boundaries(datasets: list[_ReducedDataset], networks: list[Record]) -> list[Record]:
    """Return each source's points and best networks at d = 2 and the N nearest to Fig. 1's 500."""
    selected: dict[str, _ReducedDataset] = {}
    for dataset in sorted(datasets, key=lambda dataset: abs(dataset.label["size"] - 500)):
        if dataset.runs_circuits and dataset.label["dimension"] == 2:
            selected.setdefault(dataset.label["data"], dataset)
    return [
        dataset.label
        | {"sample": dataset.split}
        | {
            family: select_best(filter_records(networks, **dataset.label, family=family))[0]
            for family in ("classical", "quantum")
        }
        for dataset in selected.values()
    ]


def _transfer_circuits(
    datasets: list[_ReducedDataset], networks: list[Record], runner: Runner
) -> list[Record]:
    """Train each data set's best three circuits on all data sets, at the d nearest the paper's."""
    datasets = [dataset for dataset in datasets if dataset.runs_circuits]
    dimensions = [dataset.label["dimension"] for dataset in datasets]
    dimension = min(dimensions, key=lambda value: abs(value - _TRANSFER_DIMENSION), default=0)
    ranked = [
        (dataset, native_circuits)
        for dataset in datasets
        if dataset.label["dimension"] == dimension
        and (native_circuits := select_random_circuits(filter_records(networks, **dataset.label)))
    ]
    transfers = [
        (origin, target, native_circuits, record["seed"])
        for (origin, origin_circuits), (target, native_circuits) in product(ranked, ranked)
        for record in select_best(origin_circuits, 3)
    ]
    trials = [target.create_circuit_trial(seed) for _, target, _, seed in transfers]
    results = runner.run(trials, "Transfers")
    return [
        target.label
        | {f"origin_{key}": origin.label[key] for key in ("data", "role", "size")}
        | {"seed": seed, "accuracy": result["accuracy"]}
        | {"score": analysis.compute_transfer_score(result["accuracy"], native_circuits)}
        for (origin, target, native_circuits, seed), result in zip(transfers, results, strict=True)
    ]
