"""Delays on devices and their models."""

import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit

import qhybrid as qh
from qhybrid.devices.calibration import Chip
from qhybrid.files.run_directory import JOURNAL_FILE
from qhybrid.program import lower
from qhybrid.runtime.layout import build_packed_circuit

ANGLES = np.array([[math.pi]])
UNMITIGATED = {"mitigation": "none", "pack": False, "shots": 4000, "seed": 0}


def create_program(microseconds):
    circuit, x = QuantumCircuit(1), Parameter("x")
    circuit.ry(x, 0)
    if microseconds:
        circuit.delay(microseconds, 0, "us")
    return lower(qh.QNN(circuit, x))


@pytest.mark.slow
def test_delay_is_sent_and_relaxes_its_qubit():
    program, runtime = create_program(100), qh.Runtime("fake_manila", **UNMITIGATED)
    layout, chip = runtime.layout(program), Chip.of(runtime.device)
    (delay,) = build_packed_circuit(layout, 1).get_instructions("delay")
    assert (delay.operation.duration, delay.operation.unit) == (450_000, "dt")
    assert layout.seconds_per_execution > chip.rep_delay + 100e-6

    qubit = layout.tiles[0][0]
    expected = 1 - 2 * math.exp(-100e-6 / chip.t1[qubit])
    for backend in runtime, runtime.twin():
        assert backend.run(program, ANGLES).item() == pytest.approx(expected, abs=0.06)
    error_0, error_1 = chip.flips[qubit]
    uncorrected = expected * (1 - error_0 - error_1) + error_1 - error_0
    for backend in qh.Engine("fake_manila"), qh.Aer(noise_model="fake_manila"):
        assert backend.run(program, ANGLES).item() == pytest.approx(uncorrected, abs=0.003)


@pytest.mark.parametrize(("duration", "expected"), [(1001, 1008), (3, 64), (160, 160)])
def test_delay_meets_the_timing_constraints(duration, expected):
    # This device has an alignment of 16 dt, and a minimum length of 64 dt.
    circuit = QuantumCircuit(1)
    circuit.x(0)
    circuit.delay(duration, 0)
    layout = qh.Runtime("fake_manila", mitigation="none").layout(lower(qh.QNN(circuit)))
    delays = build_packed_circuit(layout, 1).get_instructions("delay")
    assert {delay.operation.duration for delay in delays} == {expected}


def test_delay_before_first_gate_is_included_in_estimate():
    circuit = QuantumCircuit(1)
    circuit.delay(2, 0, "ms")
    assert qh.Runtime("fake_manila").layout(lower(qh.QNN(circuit))).seconds_per_execution > 2e-3


def test_calibrated_layout_keeps_delay():
    layout = qh.Runtime("fake_manila", pack=False).layout(create_program(10))
    assert layout.mitigation.calibrated
    assert build_packed_circuit(layout, 1).count_ops()["delay"] == 1


def run_in_directory(microseconds, run_dir):
    runtime = qh.Runtime("fake_manila", run_dir=run_dir, **UNMITIGATED)
    return runtime.run(create_program(microseconds), ANGLES).item(), runtime.usage.jobs


@pytest.mark.slow
def test_request_key_depends_on_delay(tmp_path):
    results = [run_in_directory(microseconds, tmp_path) for microseconds in (0, 50, 100, 50)]
    values, job_counts = zip(*results, strict=True)
    assert job_counts == (1, 2, 3, 3)
    assert values[0] < values[1] == values[3] < values[2]


def test_request_stored_without_delay_is_not_resubmitted(tmp_path, caplog):
    # Release 0.2.0 made this very request for a circuit with a delay, and wrote no such note.
    stored = run_in_directory(0, tmp_path)
    with closing(sqlite3.connect(tmp_path / JOURNAL_FILE)) as database, database:
        database.execute("DELETE FROM notes WHERE name = 'last_request_without_delays'")
    assert run_in_directory(100, tmp_path) == stored
    assert "omitted delays" in caplog.text
