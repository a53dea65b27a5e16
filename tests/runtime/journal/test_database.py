"""The journal: request keys, damage detection, locking, and recovery after SIGKILL."""

import copy
import multiprocessing
import os
import pickle
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.providers.fake_provider import GenericBackendV2

import qhybrid as qh
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.run_directory import JOURNAL_FILE
from qhybrid.program import lower
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import JobRecord, SessionRecord
from tests.runtime import client, killed_process
from tests.runtime.fake_service_http import HTTPFault
from tests.runtime.fixtures import create_fake_service_runtime
from tests.runtime.programs import COSINE, ROWS, create_cosine_program, sample_angles

pytestmark = pytest.mark.slow


def test_rerun_replays_each_occurrence_then_samples_new_shots(tmp_path):
    first, second = (qh.Runtime("fake_manila", run_dir=tmp_path) for _ in range(2))
    before = [first.run(COSINE, ROWS) for _ in range(2)]
    after = [second.run(create_cosine_program(), ROWS) for _ in range(3)]
    assert_array_equal(after[:2], before)
    assert len({values.tobytes() for values in after}) == 3
    assert second.usage.jobs == 3


def test_changed_program_angles_shots_or_device_change_request_key(tmp_path):
    base = qh.circuits.sel(2, 1)
    program = lower(base)
    angles = sample_angles(program, 500)
    perturbed = angles.copy()
    perturbed[250, 2] += 1e-9

    def run_and_count_jobs(program=program, angles=angles, device="fake_manila", shots=4):
        qpu = qh.Runtime(device, shots=shots, run_dir=tmp_path)
        qpu.run(program, angles)
        return qpu.usage.jobs

    other = lower(qh.QNN(base.circuit, base.inputs, base.weights, ["IZ", "XI"]))
    counts = [
        run_and_count_jobs(),
        run_and_count_jobs(),
        run_and_count_jobs(angles=perturbed),
        run_and_count_jobs(shots=5),
        run_and_count_jobs(device="fake_lima"),
        run_and_count_jobs(other),
    ]
    assert counts == [1, 1, 2, 3, 4, 5]


def test_barrier_changes_request_key(tmp_path):
    for barrier in (False, True):
        circuit, x = QuantumCircuit(1), Parameter("x")
        circuit.x(0)
        if barrier:
            circuit.barrier()
        circuit.ry(x, 0)
        qpu = qh.Runtime("fake_manila", run_dir=tmp_path)
        qpu.run(lower(qh.QNN(circuit, inputs=x)), ROWS)
    assert qpu.usage.jobs == 2


def test_device_model_calibration_changes_request_key(tmp_path):
    circuit = QuantumCircuit(1)
    circuit.x(0)
    program, identities = lower(qh.QNN(circuit)), set()
    # An average gate error of a quarter depolarizes by a half.
    for error, expected in [(0, -1), (0.25, -0.5)]:
        device = GenericBackendV2(2, seed=0)
        for properties in device.target["x"].values():
            properties.error = error
        qpu = qh.Runtime(device, seed=0, run_dir=tmp_path, mitigation="none")
        assert qpu.run(program, np.empty((1, 0))).item() == pytest.approx(expected, abs=0.1)
        identities.add(compute_fingerprint(qpu))
    assert len(identities) == 2


def test_runtime_identity_includes_only_result_settings(tmp_path):
    def fingerprint_runtime(**settings):
        return compute_fingerprint(qh.Runtime(**{"device": "fake_manila"} | settings))

    assert (
        fingerprint_runtime(budget_seconds=5, mode="job", run_dir=tmp_path, fresh=True)
        == fingerprint_runtime()
    )
    changes = {"device": "fake_lima", "shots": 1, "pack": False, "gap": 1, "seed": 0}
    changes["correct_readout"] = False
    assert (
        len(
            {
                fingerprint_runtime(),
                *(fingerprint_runtime(**{key: value}) for key, value in changes.items()),
            }
        )
        == 7
    )


@pytest.mark.parametrize(
    ("table", "column", "damage"),
    [
        ("results", "bits", lambda bits: bits[:-1] + bytes([bits[-1] ^ 255])),
        ("results", "bits", lambda bits: b"x" + bits[1:]),
        ("results", "bits", lambda bits: bits[:-1]),
        ("results", "width", lambda width: width - 1),
        ("results", "tag", str.upper),
        ("layouts", "json", lambda text: text.replace("0.0", "0.1", 1)),
        ("layouts", "json", lambda text: b"\xff" + text.encode()),
        ("requests", "layout", lambda number: number + 1),
        ("requests", "hash", str.upper),
    ],
)
def test_damaged_result_or_layout_error_names_journal(tmp_path, table, column, damage):
    qh.Runtime("fake_manila", run_dir=tmp_path).run(COSINE, ROWS)
    with closing(sqlite3.connect(tmp_path / JOURNAL_FILE)) as database, database:
        database.create_function("damage", 1, damage)
        database.execute(f"UPDATE {table} SET {column} = damage({column})")
    with pytest.raises(OSError, match=r"journal\.sqlite.* is damaged"):
        qh.Runtime("fake_manila", run_dir=tmp_path).run(COSINE, ROWS)


def test_new_job_query_steps_are_independent_of_journal_size(ibm, monkeypatch):
    connect, steps = sqlite3.connect, []

    def connect_with_step_counter(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_progress_handler(lambda: steps.append(None), 1)
        return database

    def count_query_steps(session_count):
        journal = Journal(Path(f"run-{session_count}"))
        journal._execute("PRAGMA synchronous = OFF")
        for n in map(str, range(session_count)):
            journal.save_session(SessionRecord(n, 3, closed=True))
            old = JobRecord(n, f"{n}/0-1", "ibm_alpha", 1, 2, 3, int(n), "done", n, n, billed=True)
            journal.save_job(old)
        qpu = create_fake_service_runtime(
            run_dir=journal.directory, mode="session", budget_seconds=10**6
        )
        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", connect_with_step_counter)
            qpu.run(COSINE, ROWS)
        assert qpu.usage.qpu_seconds == pytest.approx(3 * session_count + ibm.jobs[-1].seconds)
        return len(steps)

    assert count_query_steps(1000) < count_query_steps(10) + 500


def test_seed_reproduces_shots_after_pickling():
    qpu = qh.Runtime("fake_manila", seed=3)
    restored = pickle.loads(pickle.dumps(qpu))
    assert_array_equal(qpu.run(COSINE, ROWS), restored.run(COSINE, ROWS))
    unseeded = [qh.Runtime("fake_manila").run(COSINE, ROWS) for _ in range(2)]
    assert (unseeded[0] != unseeded[1]).any()
    assert copy.deepcopy(qpu) is qpu


def test_locked_run_directory_is_rejected_until_released(tmp_path):
    first, second = (qh.Runtime("fake_manila", run_dir=tmp_path) for _ in range(2))
    with first:
        values = first.run(COSINE, ROWS)
        with pytest.raises(RuntimeError, match="in use by another run"):
            second.run(COSINE, ROWS)
    assert_array_equal(second.run(COSINE, ROWS), values)


def test_newer_or_damaged_journal_is_rejected_and_unmodified(tmp_path):
    path = tmp_path / JOURNAL_FILE
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="format version 99"):
        qh.Runtime("fake_manila", run_dir=tmp_path).run(COSINE, ROWS)
    path.write_bytes(b"not a database" * 20)
    with pytest.raises(OSError, match="cannot use the journal"):
        qh.Runtime("fake_manila", run_dir=tmp_path).run(COSINE, ROWS)
    assert path.read_bytes() == b"not a database" * 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "fake_fes"}, "such as fake_fez"),
        ({"shots": 0}, "shots must be"),
        ({"shots": 10**8}, "shots must be"),
        ({"mode": "dedicated"}, "mode must be"),
        ({"budget_seconds": float("nan")}, "budget_seconds must be"),
        ({"gap": -1}, "gap must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_invalid_setting_error_names_parameter(settings, message):
    with pytest.raises(ValueError, match=message):
        qh.Runtime(**{"device": "fake_manila"} | settings)


def test_invalid_angles_are_rejected_before_submission():
    qpu = qh.Runtime("fake_manila")
    with pytest.raises(ValueError, match="NaN"):
        qpu.run(COSINE, np.array([[np.nan]]))
    with pytest.raises(ValueError, match=r"\(rows, 1\), got \(3, 2\)"):
        qpu.run(COSINE, np.zeros((3, 2)))
    assert qpu.usage.jobs == 0


@pytest.fixture(scope="module")
def processes():
    """Return a forkserver context that preloads Qiskit, whose import takes seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["qhybrid.runtime"])
    return context


def start_process(processes, mode, **settings):
    arguments = (dict(os.environ), os.getcwd(), mode)
    process = processes.Process(target=killed_process.main, args=arguments, kwargs=settings)
    process.start()
    return process


@pytest.mark.parametrize(
    ("mode", "event", "preceding_faults"),
    [
        ("batch", "after open", []),
        ("batch", "before submit", []),
        ("batch", "after submit", []),
        ("job", "after submit", [None]),
        ("batch", "after submit", [None, HTTPFault(504, 0, "timeout")]),
        ("batch", "before cancel", []),
        ("batch", "after search", []),
        ("batch", "after poll", [None] * 3),
        ("batch", "after result", [None]),
        ("session", "after submit", [None, None]),
        ("session", "after metrics", [None] * 2),
        ("session", "before close", []),
    ],
)
def test_rerun_after_sigkill_executes_each_job_once(ibm, processes, mode, event, preceding_faults):
    ibm.polls_to_finish = 4
    expected = killed_process.run_requests(mode, "uninterrupted")
    chunks = len(ibm.jobs)
    ibm.jobs.clear()
    duplicates = event == "before cancel" or any(preceding_faults)
    if event == "before cancel":
        ibm.inject("after submit", HTTPFault(504, 0, "timeout"))

    def kill():
        os.kill(process.pid, signal.SIGKILL)

    ibm.inject(event, *preceding_faults, kill)
    process = start_process(processes, mode)
    process.join(60)
    assert process.exitcode == -signal.SIGKILL

    assert_array_equal(killed_process.run_requests(mode, "run"), expected)
    assert len(ibm.list_completed_jobs()) == chunks
    assert len(ibm.jobs) == chunks + duplicates
    assert not any(s["accepting_jobs"] for s in ibm.sessions.values() if s["mode"] == "dedicated")


@pytest.mark.parametrize(
    ("service_settings", "event", "preceding_faults"),
    [
        ({"batch_seconds": 1}, "after submit", 1),
        ({"batch_seconds": 1, "reports_timestamps": False}, "after poll", 4),
        ({"split_counts": {0: 3, 3: 2}}, "after poll", 4),
        ({"quota": 11}, "after submit", 2),
        ({"page_size": 1, "usage_format": "details"}, "after metrics", 0),
        ({"usage_format": "units"}, "after submit", 1),
    ],
    ids=str,
)
def test_sigkill_adds_no_usage_under_service_variations(
    ibm, processes, service_settings, event, preceding_faults
):
    """The rerun has no `run_dir`, and signs in to another instance."""
    vars(ibm).update(service_settings, instances=(client.INSTANCE, client.SECOND_INSTANCE))
    ibm.polls_to_finish = 5
    ibm.inject(event, *[None] * preceding_faults, lambda: os.kill(process.pid, signal.SIGKILL))
    process = start_process(processes, "batch", run_dir=None, instance=client.SECOND_INSTANCE)
    process.join(60)
    assert process.exitcode == -signal.SIGKILL

    killed_process.run_requests("batch", None)
    assert len(ibm.list_completed_jobs()) == 4
    assert not any(job.seconds for job in ibm.jobs if job.status != "Completed")


@pytest.mark.parametrize(
    ("ending", "settings"), [("exit", {}), ("kill", {"fresh": True})], ids=["exit", "fresh"]
)
def test_rerun_without_run_dir_finds_its_jobs(ibm, processes, ending, settings):
    if ending == "kill":
        ibm.inject("after submit", None, None, lambda: os.kill(process.pid, signal.SIGKILL))
    process = start_process(processes, "job", run_dir=None, exit_code=1, **settings)
    process.join(60)
    assert process.exitcode == (1 if ending == "exit" else -signal.SIGKILL)
    killed_process.run_requests("job", None, **settings)
    assert len(ibm.jobs) == 4


def test_second_process_on_run_directory_is_rejected(ibm, processes):
    with killed_process.create_runtime("batch", "run") as qpu:
        qpu.run(COSINE, ROWS[:1])
        process = start_process(processes, "batch")
        process.join(60)
    assert process.exitcode == 1
    assert len(ibm.jobs) == 1
