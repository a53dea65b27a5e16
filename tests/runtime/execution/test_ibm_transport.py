"""The real client against the fake service: execution modes, budgets and faults."""

import logging
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qhybrid as qh
from qhybrid.program import lower
from qhybrid.runtime import BudgetError, Detached, JobError, backend
from qhybrid.runtime.execution import dispatcher
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import SessionRecord
from tests.runtime import client
from tests.runtime.fake_service_http import Disconnect, HTTPFault
from tests.runtime.fixtures import (
    FAST_LIMITS,
    assert_cosine_values,
    create_fake_service_runtime,
    create_job_per_row_runtime,
    submit_detached_jobs,
)
from tests.runtime.programs import (
    COSINE,
    ROWS,
    compute_exact_values,
    create_cosine_program,
    sample_angles,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "expected_modes"), [("job", []), ("batch", ["batch"]), ("session", ["dedicated"])]
)
def test_each_mode_returns_correct_values_and_closes_session(ibm, mode, expected_modes):
    program = lower(qh.circuits.sel(2, 1))
    angles = sample_angles(program, 9)
    with create_fake_service_runtime(mode=mode, shots=4000) as qpu:
        first, second = qpu.run(program, angles), qpu.run(program, angles)
    assert_allclose(first, compute_exact_values(program, angles), atol=0.1)
    assert (first != second).any(), "a repeated request gets fresh shots"
    assert [session["mode"] for session in ibm.sessions.values()] == expected_modes
    assert not any(session["accepting_jobs"] for session in ibm.sessions.values())
    assert (qpu.usage.executions, qpu.usage.jobs) == (sum(j.executions for j in ibm.jobs), 2)
    assert qpu.usage.executions == 2 * qpu.estimate(program, angles).executions
    assert qpu.usage.qpu_seconds == pytest.approx(sum(job.seconds for job in ibm.jobs))


def test_defaults_work_on_a_plan_without_sessions(ibm):
    ibm.allows_sessions, ibm.polls_to_finish = False, 1
    assert_cosine_values(qh.Runtime("ibm_alpha", budget_seconds=10).run(COSINE, ROWS))
    with pytest.raises(RuntimeError, match=r"Open plan.*batch.*1352"):
        create_fake_service_runtime(mode="session").run(COSINE, ROWS)
    assert len(ibm.jobs) == 1


@pytest.mark.slow
def test_no_session_is_open_while_transpiling(ibm, monkeypatch):
    lay_out, session_states = backend.build_layout, []

    def record_session_state(*arguments, **options):
        session_states.append(any(session["accepting_jobs"] for session in ibm.sessions.values()))
        return lay_out(*arguments, **options)

    monkeypatch.setattr(backend, "build_layout", record_session_state)
    with create_fake_service_runtime(mode="session") as qpu:
        for program in (COSINE, create_cosine_program(), COSINE):
            qpu.run(program, ROWS)
    assert session_states == [False, False]


@pytest.mark.slow
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_aborted_session_cancels_jobs_and_rerun_resubmits_them(ibm, monkeypatch, error):
    def interrupt(seconds):
        raise error

    ibm.polls_to_finish = 1000
    with monkeypatch.context() as patch:
        patch.setattr(dispatcher.time, "sleep", interrupt)
        with pytest.raises(error):
            create_job_per_row_runtime(mode="session").run(COSINE, ROWS)
    assert [job.status for job in ibm.jobs] == ["Cancelled"] * 6
    assert not ibm.sessions["session-0"]["accepting_jobs"]
    ibm.polls_to_finish = 2
    assert_cosine_values(create_job_per_row_runtime(mode="session").run(COSINE, ROWS))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["batch", "session"])
@pytest.mark.parametrize("polls", [1, 5])
def test_expiry_after_three_of_six_jobs_repeats_no_finished_job(ibm, mode, polls):
    ibm.polls_to_finish = polls
    ibm.inject("before submit", None, None, None, ibm.expire_sessions)
    assert_cosine_values(create_job_per_row_runtime(mode=mode).run(COSINE, ROWS))
    assert len(ibm.list_completed_jobs()) == 6
    assert len(ibm.sessions) == 2


def test_duplicates_from_client_retries_are_cancelled(ibm):
    ibm.polls_to_finish = 3
    ibm.inject("after submit", HTTPFault(504, 0, "timeout"), HTTPFault(502, 0, "bad gateway"))
    assert_cosine_values(create_fake_service_runtime().run(COSINE, ROWS))
    assert sorted(job.status for job in ibm.jobs) == ["Cancelled", "Cancelled", "Completed"]


def test_executed_duplicate_counts_against_budget(ibm):
    ibm.polls_to_finish = 1
    ibm.inject("after submit", HTTPFault(504, 0, "timeout"))
    qpu = create_fake_service_runtime()
    assert_cosine_values(qpu.run(COSINE, ROWS))
    assert qpu.usage.qpu_seconds == pytest.approx(2 * ibm.jobs[0].seconds)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "faults"),
    [
        ("after submit", [Disconnect()]),
        ("before submit", [Disconnect()]),
        ("before submit", [HTTPFault(429, 1429, "slow down")] * 3),
        ("before submit", [HTTPFault(503, 0, "maintenance")] * 7),
        ("before search", [HTTPFault(429, 1429, "slow down")] * 2),
        ("before poll", [Disconnect()] * 8),
        ("after result", [Disconnect()] * 8),
        ("before metrics", [HTTPFault(500, 0, "oops")] * 8),
    ],
)
def test_transient_fault_submits_no_second_job(ibm, event, faults):
    ibm.inject(event, *faults)
    assert_cosine_values(create_fake_service_runtime().run(COSINE, ROWS))
    assert len(ibm.jobs) == 1


@pytest.mark.slow
def test_job_is_collected_after_long_outage(ibm):
    ibm.inject("before poll", *[HTTPFault(429, 1429, "slow down")] * 10)
    with pytest.raises(RuntimeError, match="job-0, which the journal keeps"):
        create_fake_service_runtime().run(COSINE, ROWS)
    assert_cosine_values(create_fake_service_runtime().run(COSINE, ROWS))
    assert len(ibm.jobs) == 1


def test_rejected_job_reports_reason_and_has_no_usage(ibm):
    ibm.max_payload = 100
    qpu = create_fake_service_runtime()
    with pytest.raises(JobError, match="Payload too large"):
        qpu.run(COSINE, ROWS)
    assert ibm.calls.count("submit") == 1
    assert qpu.usage.qpu_seconds == 0


@pytest.mark.slow
def test_requests_stay_under_the_payload_limit(ibm):
    ibm.max_payload = 30_000
    program = lower(qh.circuits.sel(2, 2))
    angles = sample_angles(program, 600)
    qpu = create_fake_service_runtime(
        shots=100, limits=replace(FAST_LIMITS, payload_bytes=ibm.max_payload)
    )
    values = qpu.run(program, angles)
    assert len(ibm.jobs) > 2
    assert_allclose(values[::50], compute_exact_values(program, angles[::50]), atol=0.4)


@pytest.mark.slow
def test_submissions_respect_rate_limit(ibm):
    ibm.window_seconds = 1.0
    assert_cosine_values(
        create_job_per_row_runtime(limits=replace(FAST_LIMITS, window_seconds=1.0)).run(
            COSINE, ROWS
        )
    )
    assert "too fast" not in ibm.calls


@pytest.mark.slow
def test_failed_job_is_reported_and_retried_alone(ibm):
    submit_detached_jobs(ibm)
    ibm.jobs[2].end("Failed", 9701, "Temporary internal error.")
    with pytest.raises(JobError, match=r"job-2 .*9701; Temporary internal error"):
        create_job_per_row_runtime().run(COSINE, ROWS)
    assert len(ibm.jobs) == 6
    assert_cosine_values(create_job_per_row_runtime().run(COSINE, ROWS))
    assert len(ibm.jobs) == 7


@pytest.mark.slow
def test_user_cancelled_job_is_resubmitted_only_on_request(ibm):
    submit_detached_jobs(ibm)
    client.create_service().job("job-4").cancel()
    for _ in range(2):
        with pytest.raises(JobError, match="job-4 was cancelled"):
            create_job_per_row_runtime().run(COSINE, ROWS)
    assert len(ibm.jobs) == 6
    assert_cosine_values(create_job_per_row_runtime(resubmit_cancelled=True).run(COSINE, ROWS))
    assert len(ibm.jobs) == 7


def test_in_flight_jobs_use_stored_layout(ibm):
    ibm.polls_to_finish = 3
    first = create_fake_service_runtime(detach=True, shots=2000)
    with pytest.raises(Detached):
        first.run(COSINE, ROWS)
    best = first.layout(COSINE).tiles[0][0]
    for entry in ibm.properties["ibm_alpha"]["qubits"][best]:
        if entry["name"].startswith(("readout_error", "prob_meas")):
            entry["value"] = 0.3
    second = create_fake_service_runtime(shots=2000)
    assert [best] not in second.layout(COSINE).tiles
    assert_allclose(second.run(COSINE, ROWS), np.cos(ROWS), atol=0.08)
    assert len(ibm.jobs) == 1


def test_least_busy_keeps_device_when_queues_change(ibm):
    first = create_fake_service_runtime("least_busy")
    values = first.run(COSINE, ROWS)
    ibm.queue_lengths["ibm_beta"] = 99
    assert_array_equal(create_fake_service_runtime("least_busy").run(COSINE, ROWS), values)
    assert [job.backend for job in ibm.jobs] == ["ibm_beta"]
    assert create_fake_service_runtime("least_busy", run_dir="other").name == "ibm_alpha"


@pytest.mark.slow
@pytest.mark.parametrize("pending", [False, True])
def test_budget_includes_usage_before_restart(ibm, pending):
    ibm.billing_pending = pending
    create_job_per_row_runtime(budget_seconds=20).run(COSINE, ROWS)
    with pytest.raises(BudgetError, match=r"12\.4 of the budget of 20"):
        create_job_per_row_runtime(budget_seconds=20).run(COSINE, ROWS + 1)
    assert len(ibm.jobs) == 6


def test_time_limits_of_in_flight_jobs_fit_budget(ibm):
    submit_detached_jobs(ibm, budget_seconds=31)
    time_limits = [job.max_execution_time for job in ibm.jobs]
    assert min(time_limits) >= 3
    assert sum(time_limits) <= 31


def test_slow_job_times_out_at_budget(ibm):
    ibm.seconds_per_execution = 1
    qpu = create_fake_service_runtime(budget_seconds=10)
    with pytest.raises(JobError, match=r"job-0 .*longer than"):
        qpu.run(COSINE, ROWS)
    with pytest.raises(BudgetError):
        qpu.run(COSINE, ROWS)
    assert qpu.usage.qpu_seconds == 10


def test_session_idle_time_counts_against_budget(ibm):
    ibm.idle_seconds = 17
    with create_fake_service_runtime(mode="session", budget_seconds=20) as qpu:
        qpu.run(COSINE, ROWS)
        with pytest.raises(BudgetError):
            qpu.run(COSINE, ROWS)
    assert ibm.sessions["session-0"]["max_ttl"] == 20


def test_deleted_session_does_not_block_run(ibm):
    Journal(Path("run")).save_session(SessionRecord("long-gone", 30))
    qpu = create_fake_service_runtime()
    assert_cosine_values(qpu.run(COSINE, ROWS))
    assert qpu.usage.qpu_seconds == pytest.approx(30 + ibm.jobs[0].seconds)


def test_real_device_requires_budget_before_any_request(ibm):
    with pytest.raises(ValueError, match="needs budget_seconds or --budget-seconds"):
        qh.Runtime("ibm_alpha")
    assert not ibm.calls
    with pytest.raises(ValueError, match="needs budget_seconds"):
        qh.Runtime(client.create_service().backend("ibm_alpha"))


def test_account_errors_name_their_cause(ibm, monkeypatch):
    with pytest.raises(ValueError, match=r"ibm_gamma.*ibm_alpha, ibm_beta"):
        create_fake_service_runtime("ibm_gamma")
    ibm.instances += (client.SECOND_INSTANCE,)
    monkeypatch.delenv("QISKIT_IBM_INSTANCE")
    with pytest.raises(ValueError, match=r"several instances \(first, second\)"):
        create_fake_service_runtime()
    assert create_fake_service_runtime(instance="second").name == "ibm_alpha"
    monkeypatch.setenv("QISKIT_IBM_TOKEN", "wrong")
    with pytest.raises(RuntimeError, match=r"cannot sign in.*valid API token"):
        create_fake_service_runtime()


def test_token_is_absent_from_logs_journal_and_pickles(ibm, caplog):
    caplog.set_level(logging.DEBUG, "qhybrid")
    ibm.inject("before submit", Disconnect())
    qpu = create_fake_service_runtime()
    qpu.run(COSINE, ROWS)
    assert "job-0 submitted" in caplog.text
    assert client.TOKEN not in caplog.text + repr(qpu)
    assert not any(client.TOKEN.encode() in file.read_bytes() for file in Path("run").iterdir())
    with pytest.raises(TypeError, match="credentials"):
        pickle.dumps(qpu)
    (entry,) = Journal(Path("run")).list_jobs()
    assert entry.charged_units == pytest.approx(3 * entry.charged_seconds)


def test_non_isa_circuit_is_not_submitted(ibm):
    qpu, program = create_fake_service_runtime(), replace(COSINE)
    qpu.layout(program).gates.append(("h", [0], []))
    with pytest.raises(ValueError, match="instruction h on qubits"):
        qpu.run(program, ROWS)
    assert "submit" not in ibm.calls


@pytest.mark.slow
def test_finished_orphaned_jobs_are_stored_and_logged(ibm, caplog):
    submit_detached_jobs(ibm)
    for job in ibm.jobs:
        job.polls_left = 0
    create_fake_service_runtime().run(COSINE, ROWS + 1)
    assert "earlier, different request" in caplog.text
    assert {entry.state for entry in Journal(Path("run")).list_jobs()} == {"done"}
    assert_cosine_values(create_job_per_row_runtime().run(COSINE, ROWS))
    assert len(ibm.jobs) == 7


def test_runtime_detaches_from_multiple_requests(ibm):
    ibm.polls_to_finish = 1000
    qpu = create_fake_service_runtime(detach=True)
    for rows in (ROWS, ROWS + 1):
        with pytest.raises(Detached):
            qpu.run(COSINE, rows)
    assert len(ibm.jobs) == 2


def test_device_model_run_leaves_real_job_unbilled(ibm):
    ibm.polls_to_finish = 1000
    with pytest.raises(Detached):
        create_fake_service_runtime(detach=True).run(COSINE, ROWS)
    journal = Journal(Path("run"))
    (entry,) = journal.list_jobs()
    journal.save_job(replace(entry, state="done"))
    qh.Runtime("fake_manila", run_dir="run").run(COSINE, ROWS)
    assert [record.tag for record in journal.list_unbilled_jobs()] == [entry.tag]
