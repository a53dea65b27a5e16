"""Charging: instances, quota, safety margins, reported usage and time limits."""

from dataclasses import replace
from pathlib import Path

import pytest

from qhybrid.runtime import BudgetError, Cost, Detached, JobError
from qhybrid.runtime.execution import ibm_transport
from qhybrid.runtime.execution.job_management import cancel_jobs, collect_jobs, list_jobs
from tests.runtime import client
from tests.runtime.client import INSTANCE, SECOND_INSTANCE
from tests.runtime.fake_service_http import HTTPFault
from tests.runtime.fixtures import (
    FAST_LIMITS,
    assert_cosine_values,
    create_fake_service_runtime,
    create_job_per_row_runtime,
    submit_detached_jobs,
)
from tests.runtime.programs import COSINE, ROWS

pytestmark = pytest.mark.slow

SESSION_CLOSED_STATUS = ("Failed", 1217, "Session has been closed.")


@pytest.mark.parametrize(
    ("expiry", "reports_timestamps"),
    [
        (("Cancelled",), True),
        (("Cancelled",), False),
        (("Cancelled", *SESSION_CLOSED_STATUS[1:]), False),
        (("Failed",), True),
        (SESSION_CLOSED_STATUS, False),
    ],
)
def test_jobs_of_expired_batch_are_resubmitted_in_new_batch(ibm, expiry, reports_timestamps):
    ibm.batch_seconds, ibm.polls_to_finish = 6, 8
    ibm.expiry, ibm.reports_timestamps = expiry, reports_timestamps
    assert_cosine_values(create_job_per_row_runtime().run(COSINE, ROWS))
    assert (len(ibm.list_completed_jobs()), len(ibm.sessions)) == (6, 2)


def test_request_spans_multiple_expired_batches(ibm):
    ibm.batch_seconds, ibm.polls_to_finish = 1, 8
    assert_cosine_values(create_job_per_row_runtime().run(COSINE, ROWS))
    assert (len(ibm.list_completed_jobs()), len(ibm.sessions)) == (6, 6)


@pytest.mark.parametrize("collected", [False, True])
def test_batch_expiry_while_detached_is_not_user_cancellation(ibm, collected):
    submit_detached_jobs(ibm)
    ibm.expire_sessions()
    if collected:
        collect_jobs(Path("run"))
    assert_cosine_values(create_job_per_row_runtime().run(COSINE, ROWS))
    assert len(ibm.list_completed_jobs()) == 6


@pytest.mark.parametrize("reports_timestamps", [False, True])
def test_user_cancellation_persists_after_batch_expiry(ibm, reports_timestamps):
    ibm.reports_timestamps = reports_timestamps
    submit_detached_jobs(ibm)
    client.create_service().job("job-0").cancel()
    ibm.expire_sessions()
    with pytest.raises(JobError, match="job-0 was cancelled"):
        create_job_per_row_runtime().run(COSINE, ROWS)
    assert len(ibm.jobs) == 6


@pytest.mark.parametrize(
    ("action", "mode"), [("rerun", "session"), ("collect", "batch"), ("cancel", "batch")]
)
def test_jobs_are_found_under_recorded_instance(ibm, action, mode):
    ibm.instances = (INSTANCE, SECOND_INSTANCE)
    submit_detached_jobs(ibm, instance="second", mode=mode)
    if action == "rerun":
        assert_cosine_values(create_job_per_row_runtime(resubmit_cancelled=True).run(COSINE, ROWS))
    elif action == "collect":
        for job in ibm.jobs:
            job.polls_left = 0
        collect_jobs(Path("run"))
    else:
        for job in ibm.jobs:
            job.polls_left = 1000
        cancel_jobs(Path("run"))
    state, status = ("cancelled", "Cancelled") if action == "cancel" else ("done", "Completed")
    assert [record.state for record in list_jobs(Path("run"))] == [state] * 6
    assert [(job.instance, job.status) for job in ibm.jobs] == [(SECOND_INSTANCE, status)] * 6


def test_unreachable_instance_leaves_jobs_submitted(ibm):
    ibm.instances = (INSTANCE, SECOND_INSTANCE)
    submit_detached_jobs(ibm, instance=SECOND_INSTANCE)
    ibm.instances = (INSTANCE,)
    with pytest.raises(RuntimeError, match=r"second.*cannot reach"):
        create_job_per_row_runtime(resubmit_cancelled=True).run(COSINE, ROWS)
    assert {record.state for record in list_jobs(Path("run"))} == {"submitted"}


def test_instance_mismatch_is_rejected(ibm):
    ibm.instances = (INSTANCE, SECOND_INSTANCE)
    first = client.create_service(INSTANCE)
    for settings in (
        {"service": first, "instance": SECOND_INSTANCE},
        {"device": first.backend("ibm_alpha"), "instance": "second"},
        {"device": first.backend("ibm_alpha", instance=SECOND_INSTANCE)},
    ):
        with pytest.raises(ValueError, match=r"second.* is to be charged"):
            create_fake_service_runtime(**settings)
    create_fake_service_runtime(
        service=client.create_service(SECOND_INSTANCE), instance="second", mode="job"
    ).run(COSINE, ROWS)
    assert [job.instance for job in ibm.jobs] == [SECOND_INSTANCE]


def test_duplicates_on_later_pages_are_cancelled(ibm):
    ibm.page_size, ibm.polls_to_finish = 1, 5
    ibm.inject("after submit", *[HTTPFault(504, 0, "timeout")] * 3)
    assert_cosine_values(create_fake_service_runtime().run(COSINE, ROWS))
    assert sorted(job.status for job in ibm.jobs) == ["Cancelled"] * 3 + ["Completed"]


@pytest.mark.parametrize("estimate", [2.1, 6, 44])
def test_job_ten_percent_over_estimate_is_rejected_or_completes(ibm, estimate):
    settings = {"shots": int((estimate - 2) / 0.00035 / 6), "pack": False}
    cost = create_fake_service_runtime(**settings).estimate(COSINE, ROWS)
    ibm.seconds_per_execution = (1.099 * cost.qpu_seconds - 2) / cost.executions
    with pytest.raises(BudgetError, match="margin"):
        create_fake_service_runtime(budget_seconds=cost.qpu_seconds + 1, **settings).run(
            COSINE, ROWS
        )
    assert not ibm.jobs
    budget = max(1.2 * cost.qpu_seconds, 1.1 * cost.qpu_seconds + 1)
    create_fake_service_runtime(budget_seconds=budget, **settings).run(COSINE, ROWS)
    assert len(ibm.list_completed_jobs()) == 1


@pytest.mark.parametrize("split_job_index", [0, 3, 5])
def test_split_job_uses_time_left_by_other_jobs(ibm, split_job_index):
    ibm.seconds_per_execution = 0.00035
    ibm.split_counts = {split_job_index: 3}
    ibm.polls_to_finish = 4
    assert_cosine_values(
        create_job_per_row_runtime(budget_seconds=66, shots=20_000).run(COSINE, ROWS)
    )
    assert ibm.get_charged_seconds() == pytest.approx(5 * 9 + 13)


def test_observed_overrun_rejects_job_that_would_time_out(ibm):
    ibm.seconds_per_execution = 0.005
    qpu = create_fake_service_runtime(budget_seconds=13, pack=False)
    qpu.run(COSINE, ROWS)
    with pytest.raises(BudgetError):
        qpu.run(COSINE, ROWS)
    assert ibm.get_charged_seconds() == pytest.approx(8)


def test_timed_out_job_is_retried_with_larger_time_limit(ibm):
    ibm.seconds_per_execution = 0.2
    with pytest.raises(JobError, match="longer than"):
        create_fake_service_runtime().run(COSINE, ROWS)
    assert_cosine_values(create_fake_service_runtime().run(COSINE, ROWS))


@pytest.mark.parametrize("mode", ["batch", "session"])
@pytest.mark.parametrize("usage_format", ["details", "units", "pending"])
def test_budget_holds_when_usage_has_no_seconds(ibm, usage_format, mode):
    ibm.usage_format, ibm.billing_pending = usage_format, usage_format == "pending"
    ibm.seconds_per_execution, ibm.idle_seconds = 0.02, mode == "session"
    qpu = create_fake_service_runtime(budget_seconds=50, mode=mode)
    with pytest.raises(BudgetError), qpu:  # noqa: PT012
        for _ in range(25):
            qpu.run(COSINE, ROWS)
    used = ibm.get_charged_seconds() + ibm.idle_seconds * len(ibm.jobs)
    assert len(ibm.jobs) == len(ibm.list_completed_jobs()) > 1
    assert used <= 50
    if usage_format == "details":
        assert qpu.usage.qpu_seconds == pytest.approx(used)
    elif usage_format == "units":
        assert used <= qpu.usage.qpu_seconds <= 50


def test_session_without_reported_seconds_uses_local_clock(ibm, monkeypatch):
    ibm.usage_format, now = "units", ibm_transport.time.time
    with create_fake_service_runtime(mode="session") as qpu:
        qpu.run(COSINE, ROWS)
        monkeypatch.setattr(ibm_transport.time, "time", lambda: now() + 99)
        with pytest.raises(BudgetError):
            qpu.run(COSINE, ROWS)
    assert qpu.usage.qpu_seconds == 100


def test_no_job_is_submitted_beyond_quota(ibm):
    ibm.quota = 20
    qpu = create_job_per_row_runtime()
    assert qpu.quota_seconds() == 20
    qpu.run(COSINE, ROWS)
    assert qpu.quota_seconds() == pytest.approx(20 - ibm.get_charged_seconds())
    with pytest.raises(BudgetError, match=r"7\.6 seconds of quota"):
        qpu.run(COSINE, ROWS)
    with pytest.raises(BudgetError, match="quota"):
        qpu.check(qpu.estimate(COSINE, ROWS) * 2)
    assert len(ibm.jobs) == 6


def test_jobs_in_flight_count_against_the_quota(ibm):
    ibm.quota, ibm.polls_to_finish = 20, 1000
    qpu = create_job_per_row_runtime(detach=True)
    with pytest.raises(Detached):
        qpu.run(COSINE, ROWS)
    with pytest.raises(BudgetError, match="quota"):
        qpu.run(COSINE, ROWS + 1)


def test_quota_in_other_units_is_unknown_until_exhausted(ibm):
    ibm.usage_format, ibm.quota = "details", 2
    qpu = create_fake_service_runtime()
    assert qpu.quota_seconds() is None
    qpu.run(COSINE, ROWS)
    with pytest.raises(BudgetError, match=r"0\.0 seconds of quota"):
        qpu.run(COSINE, ROWS)


@pytest.mark.parametrize("run_dir", ["run", None])
def test_check_of_resumed_run_excludes_paid_jobs(ibm, run_dir):
    ibm.quota = 30
    create_job_per_row_runtime(run_dir=run_dir).run(COSINE, ROWS)
    qpu = create_job_per_row_runtime(run_dir=run_dir, budget_seconds=30)
    cost = qpu.estimate(COSINE, ROWS)
    qpu.check(cost * 2)
    with pytest.raises(BudgetError, match=r"12\.4 of the budget of 30"):
        qpu.check(cost * 3)
    ibm.quota = 1
    qpu.check(cost)


def test_device_model_jobs_do_not_count_as_paid(ibm):
    create_fake_service_runtime("fake_manila").run(COSINE, ROWS)
    ibm.quota = 1
    with pytest.raises(BudgetError, match="quota"):
        create_fake_service_runtime().check(Cost(200, 1, 2.0))


def test_changed_limits_keep_submitted_chunks(ibm):
    submit_detached_jobs(ibm)
    ibm.jobs[1].end(*SESSION_CLOSED_STATUS)
    ibm.jobs[2].end(*SESSION_CLOSED_STATUS)
    for job in ibm.jobs:
        job.polls_left = 0
    collect_jobs(Path("run"))
    qpu = create_fake_service_runtime(pack=False, limits=replace(FAST_LIMITS, executions=800))
    assert_cosine_values(qpu.run(COSINE, ROWS))
    assert [job.executions for job in ibm.jobs[6:]] == [400]


def test_least_busy_selects_among_cheapest_online_devices(ibm):
    assert create_fake_service_runtime("least_busy").name == "ibm_beta"
    ibm.rep_delays_us["ibm_beta"] = 4000
    assert create_fake_service_runtime("least_busy").name == "ibm_alpha"
    ibm.offline = ("ibm_alpha",)
    assert create_fake_service_runtime("least_busy").name == "ibm_beta"
