"""Twirling and Clifford data regression: accuracy, cost, submitted jobs and resumption."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp, Statevector
from samplomatic.quantum_program import SamplexItem

import qhybrid as qh
from qhybrid.devices.calibration import Chip, drifted
from qhybrid.devices.catalog import get_device
from qhybrid.program import lower
from qhybrid.program.measurement import Readout
from qhybrid.runtime import BudgetError, Detached, Limits, TooDeepWarning
from qhybrid.runtime.layout import build_packed_circuit
from qhybrid.runtime.mitigation.options import Mitigation
from qhybrid.runtime.planning.calibration_circuits import CliffordCalibrator
from tests.runtime.fixtures import create_fake_service_runtime
from tests.runtime.programs import (
    COSINE,
    MIXED,
    ROWS,
    compute_exact_values,
    compute_rms_error,
    create_folded_program,
    sample_angles,
)

pytestmark = pytest.mark.slow

MANILA = get_device("fake_manila")
DOUBLED_NOISE_DEVICE = drifted(MANILA, Chip.of(MANILA).scaled(2))


def test_mitigation_corrects_pauli_sums_under_doubled_errors():
    angles = sample_angles(MIXED, 40)
    raw, scaled = (
        compute_rms_error(
            qh.Runtime(DOUBLED_NOISE_DEVICE, shots=8192, seed=0, mitigation=mitigation).run(
                MIXED, angles
            ),
            MIXED,
            angles,
        )
        for mitigation in ("none", "auto")
    )
    assert scaled < 0.5 * raw


def test_calibration_signs_match_statevector():
    layout, readout = qh.Runtime(MANILA, pack=False).layout(MIXED), Readout(MIXED)
    calibrator = CliffordCalibrator(layout, readout)
    circuit = build_packed_circuit(layout, 1).remove_final_measurements(inplace=False)
    qubits = [layout.tiles[0][qubit] for qubit in layout.measured]
    outcomes = np.arange(2 ** len(qubits))[:, None] >> np.arange(len(qubits)) & 1
    for row, signs in zip(calibrator.rows, calibrator.signs, strict=True):
        probabilities = Statevector(circuit.assign_parameters(row * np.pi / 2)).probabilities(
            qubits
        )
        values = probabilities @ (-1) ** (outcomes @ readout.supports.T)
        assert_allclose(signs, values * readout.supports.any(1), atol=1e-9)
    assert set(calibrator.signs.ravel()) == {-1, 0, 1}


def test_hundred_qubit_circuit_is_calibrated():
    circuit, x = QuantumCircuit(100), ParameterVector("x", 100)
    for qubit in range(100):
        circuit.ry(x[qubit], qubit)
    circuit.cz(range(0, 20, 2), range(1, 20, 2))
    program = lower(qh.QNN(circuit, x))
    angles = sample_angles(program, 2)
    values = qh.Runtime("fake_fez", shots=2048, seed=0, pack=False).run(program, angles)
    assert np.std(values - np.cos(angles)) < 0.03


def test_unpublished_asymmetric_readout_error_is_corrected():
    chip = Chip.of(MANILA)
    readout_errors = chip.flips.copy()
    readout_errors[qh.Runtime(MANILA).layout(COSINE).tiles[0], 1] = 0.3
    device = drifted(MANILA, replace(chip, flips=readout_errors))
    angles = np.linspace(0, 3, 20)[:, None]

    def compute_max_error(mitigation):
        values = qh.Runtime(device, shots=20_000, seed=0, mitigation=mitigation).run(COSINE, angles)
        return np.abs(values - np.cos(angles)).max()

    assert compute_max_error("none") > 0.4
    assert compute_max_error("auto") < 0.04


@pytest.mark.parametrize("shots", [1, 16, 255])
def test_attenuation_factor_is_stable_at_few_shots(shots):
    qpu, angles = qh.Runtime(MANILA, shots=shots, seed=0), np.zeros((1, 1))
    values = np.array([qpu.run(COSINE, angles) for _ in range(20)])
    assert np.abs(values).max() < 1.3
    assert values.mean() == pytest.approx(1, abs=0.15)


def test_folded_circuit_is_rescaled():
    program, angles = create_folded_program(61), np.linspace(0, 3, 8)[:, None]

    def compute_error(mitigation):
        qpu = qh.Runtime("fake_fez", shots=20_000, seed=0, pack=False, mitigation=mitigation)
        return compute_rms_error(qpu.run(program, angles), program, angles)

    assert compute_error("auto") < 0.5 * compute_error("none")


def test_values_below_signal_threshold_are_unscaled_with_warning(tmp_path):
    program, angles = create_folded_program(401), np.zeros((1, 1))
    for _ in range(2):
        qpu = qh.Runtime(DOUBLED_NOISE_DEVICE, shots=4096, seed=0, pack=False, run_dir=tmp_path)
        with pytest.warns(TooDeepWarning, match="too deep for this device"):
            values = qpu.run(program, angles)
        assert qpu.usage.jobs == 1
    # Relaxation preserves 00 in the original circuit, but not in the conjugated one. Rescaled, this
    # value would exceed 1.
    assert 0.2 < values < 0.6


def test_estimate_warns_of_predicted_excess_depth():
    with pytest.warns(TooDeepWarning):
        qh.Runtime(MANILA, pack=False).estimate(create_folded_program(801), np.zeros((1, 1)))
    with warnings.catch_warnings(action="error", category=TooDeepWarning):
        qh.Runtime(MANILA, pack=False).estimate(create_folded_program(21), np.zeros((1, 1)))


@pytest.mark.parametrize(("rows", "added"), [(1, 1), (16, 1), (17, 2), (128, 8), (1000, 8)])
def test_job_adds_one_calibration_per_sixteen_circuits_up_to_eight(rows, added):
    qpu, angles = qh.Runtime(MANILA, shots=10, pack=False), sample_angles(COSINE, rows)
    assert qpu.estimate(COSINE, angles).executions == 10 * (rows + added)


def test_data_circuit_count_is_maximal_for_capacity():
    mitigation = Mitigation(calibrated=True)
    for capacity in range(2, 300):
        fitting = [n for n in range(capacity) if n + mitigation.count_calibrations(n) <= capacity]
        assert mitigation.count_data_circuits(capacity) == fitting[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mitigation": "zne"}, "mitigation must be one of"),
        ({"dynamical_decoupling": True}, "must be None or one of XX"),
        ({"mitigation": "calibrated", "correct_readout": False}, "leave correct_readout on"),
        ({"limits": Limits(executions=1500)}, "with its calibration. Use fewer shots"),
    ],
)
def test_invalid_mitigation_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        qh.Runtime(MANILA, **settings).estimate(COSINE, ROWS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dynamical_decoupling": "XY4"},
        {"gate_twirling": True, "dynamical_decoupling": "XX"},
        {"gate_twirling": True, "mitigation": "none"},
    ],
    ids=str,
)
def test_submitted_jobs_match_estimate_and_rerun_submits_none(ibm, options):
    # Three rows in two bases fill two jobs, with a calibration or without.
    settings = {"mitigation": "auto", "shots": 2048, "circuits_per_job": 5} | options
    angles, ibm.polls_to_finish = sample_angles(MIXED, 3), 1000
    cost = create_fake_service_runtime("ibm_beta", **settings).estimate(MIXED, angles)
    with pytest.raises(Detached):
        create_fake_service_runtime("ibm_beta", detach=True, **settings).run(MIXED, angles)
    for job in ibm.jobs:
        job.polls_left = 1
    # The calibration data changes while the jobs are queued.
    for gate in ibm.properties["ibm_beta"]["gates"]:
        for entry in gate["parameters"]:
            entry["value"] *= 3 if entry["name"] == "gate_error" else 1
    values = create_fake_service_runtime("ibm_beta", **settings).run(MIXED, angles)
    assert_array_equal(
        create_fake_service_runtime("ibm_beta", **settings).run(MIXED, angles), values
    )
    assert_allclose(values, compute_exact_values(MIXED, angles), atol=0.15)
    assert len(ibm.jobs) == cost.jobs == 2
    assert sum(job.executions for job in ibm.jobs) == cost.executions

    (item,) = ibm.jobs[0].program.items
    assert isinstance(item, SamplexItem) == ("gate_twirling" in options)
    assert ibm.jobs[0].program.shots == (64 if "gate_twirling" in options else 1024)
    assert ("delay" in item.circuit.count_ops()) == ("dynamical_decoupling" in options)


def test_budget_includes_calibration_circuits(ibm):
    settings = {"shots": 20_000, "budget_seconds": 13, "pack": False}
    with pytest.raises(BudgetError):
        create_fake_service_runtime(mitigation="auto", **settings).run(COSINE, ROWS[:1])
    create_fake_service_runtime(mitigation="none", **settings).run(COSINE, ROWS[:1])
    assert len(ibm.jobs) == 1


@pytest.mark.parametrize("option", [{"gate_twirling": True}, {"dynamical_decoupling": "XpXm"}])
def test_device_model_runs_error_suppression_on_multiple_tiles(option):
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.cx(0, 1)
    program = lower(qh.QNN(circuit, observables=["ZZ", SparsePauliOp(["YY", "II"], [1, 2])]))
    values = qh.Runtime(MANILA, shots=4096, seed=0, **option).run(program, np.empty((4, 0)))
    assert_allclose(values, [[1, 1]] * 4, atol=0.05)
