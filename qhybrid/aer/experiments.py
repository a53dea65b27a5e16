"""The circuits that Aer runs for a Program, and the conversion of results to expectation values."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers import BackendV2
from qiskit_aer.library import SaveExpectationValue, SaveProbabilities
from qiskit_aer.noise import NoiseModel
from scipy.sparse import csr_array

from qhybrid.aer.binding import CircuitTemplate, build_template, create_noise_carrier
from qhybrid.devices.aer_noise import build_aer_circuit
from qhybrid.devices.noise_model import get_confusion_matrix
from qhybrid.devices.noise_resolution import Noise, apply_device_noise
from qhybrid.devices.translation import translate_circuit
from qhybrid.program import Program, Projectors
from qhybrid.program.markers import MARKER_NAMES
from qhybrid.program.measurement import Basis, group_measurement_bases

# Up to this width, one list of probabilities is cheaper than one expectation value per observable.
_MAX_QUBITS_FOR_PROBABILITIES = 10
_MAX_PROBABILITIES = 2**28


class Experiment(NamedTuple):
    """One Aer circuit. `read_values` maps Aer's data for each row to its part of the values."""

    template: CircuitTemplate
    noise_model: NoiseModel | None
    read_values: Callable[[Sequence[Any]], np.ndarray]
    values_per_row: int


def build_experiments(program: Program, noise: Noise, shots: int | None) -> list[Experiment]:
    """Build the experiments of `program` under `noise`. `shots` is None for exact values."""
    if isinstance(noise, BackendV2):
        return list(_build_device_experiments(program, noise, shots))
    circuit = program.to_circuit() if noise is None else program.to_circuit(MARKER_NAMES)
    bases = group_measurement_bases(program.observables)
    is_large = len(bases) > 1 or len(bases[0].qubits) > _MAX_QUBITS_FOR_PROBABILITIES
    if noise is None and shots is None and is_large and not program.projectors:
        template = build_template(circuit, circuit.parameters)
        for index, observable in enumerate(program.observables):
            save = SaveExpectationValue(observable, label=f"value{index}")
            template.circuit.append(save, circuit.qubits)
        count = program.num_observables
        return [Experiment(template, None, partial(_read_expectation_values, count), count)]
    result = []
    for basis in bases:
        measured = basis.append_measurements(circuit)
        if noise is not None:
            measured = translate_circuit(program, measured, noise)
        result.append(
            _build_basis_experiment(
                measured, circuit.parameters, basis, noise, shots, program.projectors
            )
        )
    return result


def _build_device_experiments(
    program: Program, device: BackendV2, shots: int | None
) -> Iterator[Experiment]:
    parts, slots, settings = apply_device_noise(program, device)
    for basis, (bits, basis_angles) in zip(
        group_measurement_bases(program.observables), settings, strict=True
    ):
        noisy_circuit, model = build_aer_circuit(parts, bits)
        noisy_circuit.assign_parameters(basis_angles, inplace=True, strict=False)
        yield _build_basis_experiment(noisy_circuit, slots, basis, model, shots, program.projectors)


def _build_basis_experiment(
    measured: QuantumCircuit,
    slots: Sequence[Parameter],
    basis: Basis,
    noise_model: NoiseModel | None,
    shots: int | None,
    projectors: Projectors | None,
) -> Experiment:
    noisy_names = noise_model.noise_instructions if noise_model else []
    template = build_template(measured, slots, noisy_names)
    outcome_count = 2 ** len(basis.qubits)
    if shots is not None and projectors:
        return Experiment(template, noise_model, partial(_count_outcomes, projectors), shots)
    if shots is not None:
        return Experiment(
            template, noise_model, partial(_read_counts, basis), min(shots, outcome_count)
        )

    # The limit of infinitely many shots: probabilities, with the readout errors applied to them.
    if projectors and outcome_count > _MAX_PROBABILITIES:
        raise ValueError(f"Aer needs shots for probabilities of {len(basis.qubits)} qubits")
    unmeasured = template.circuit.copy_empty_like()
    qubits = [0] * len(basis.qubits)
    for instruction in template.circuit.data:
        if instruction.name == "measure":
            bit = unmeasured.find_bit(instruction.clbits[0]).index
            qubits[bit] = unmeasured.find_bit(instruction.qubits[0]).index
        else:
            unmeasured.append(instruction)
    if "measure" in noisy_names:
        for qubit in qubits:
            unmeasured.append(create_noise_carrier("measure", 1), [qubit])
    unmeasured.append(SaveProbabilities(len(qubits)), qubits)

    confusion_matrices = [get_confusion_matrix(noise_model, qubit) for qubit in qubits]
    if projectors:
        read_values = partial(_select_outcomes, projectors, confusion_matrices)
    else:
        table = _apply_per_bit(
            confusion_matrices, _compute_outcome_values(basis, range(outcome_count))
        )
        read_values = partial(_read_probabilities, table)
    return Experiment(
        template._replace(circuit=unmeasured), noise_model, read_values, outcome_count
    )


def _apply_per_bit(matrices: Sequence[np.ndarray], table: np.ndarray) -> np.ndarray:
    """Apply one of `matrices` to each bit of the outcomes of `table`, least significant first."""
    for bit, matrix in enumerate(matrices):
        table = (matrix @ table.reshape(-1, 2, 2**bit * table.shape[1])).reshape(table.shape)
    return table


def _select_outcomes(
    projectors: Projectors, confusion_matrices: Sequence[np.ndarray], rows: Sequence[Any]
) -> np.ndarray:
    exact = np.array([row.probabilities for row in rows])
    measured = _apply_per_bit([matrix.T for matrix in confusion_matrices], exact.T).T
    return measured[:, projectors.outcomes] if projectors.outcomes else measured


def _count_outcomes(projectors: Projectors, rows: Sequence[Any]) -> np.ndarray:
    frequencies = np.zeros((len(rows), len(projectors)))
    for row_frequencies, row in zip(frequencies, rows, strict=True):
        counts = {int(key, 16): count for key, count in row.counts.items()}
        if projectors.outcomes:
            row_frequencies[:] = [counts.get(outcome, 0) for outcome in projectors.outcomes]
        else:
            row_frequencies[list(counts)] = list(counts.values())
        row_frequencies /= sum(counts.values())
    return frequencies


def _read_expectation_values(count: int, rows: Sequence[Any]) -> np.ndarray:
    labels = [f"value{index}" for index in range(count)]
    return np.array([[getattr(row, label) for label in labels] for row in rows])


def _read_probabilities(table: np.ndarray, rows: Sequence[Any]) -> np.ndarray:
    return np.array([row.probabilities for row in rows]) @ table


def _read_counts(basis: Basis, rows: Sequence[Any]) -> np.ndarray:
    columns: dict[str, int] = {}
    indices = [columns.setdefault(key, len(columns)) for row in rows for key in row.counts]
    starts = np.cumsum([0, *(len(row.counts) for row in rows)])
    counts = csr_array(([n for row in rows for n in row.counts.values()], indices, starts))
    table = _compute_outcome_values(basis, [int(key, 16) for key in columns])
    return counts @ table / counts.sum(axis=1)[:, None]


def _compute_outcome_values(basis: Basis, outcomes: Sequence[int]) -> np.ndarray:
    """Compute the observables' values `(outcomes, observables)` for each integer outcome."""
    bits = [[outcome >> bit & 1 for bit in range(len(basis.qubits))] for outcome in outcomes]
    return basis.compute_values(np.array(bits, bool)[:, None])
