"""Journal selection without `run_dir`, and with `fresh=True`."""

import sys
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from qhybrid.files.run_directory import DEFAULT_RUNS_DIRECTORY
from qhybrid.runtime import BudgetError, Detached, JobError
from qhybrid.runtime.execution.job_management import archive_journal, cancel_jobs
from tests.runtime.fixtures import (
    assert_cosine_values,
    create_fake_service_runtime,
    create_job_per_row_runtime,
    submit_detached_jobs,
)
from tests.runtime.programs import COSINE, ROWS

pytestmark = pytest.mark.slow


def run_requests(*shifts, device="ibm_alpha", **settings):
    """Run one job of about 2 seconds for each of `shifts`, which is added to `ROWS`."""
    with create_fake_service_runtime(device, **{"run_dir": None} | settings) as qpu:
        return [qpu.run(COSINE, ROWS + shift) for shift in shifts]


def test_rerun_replays_jobs_and_warns_once(ibm, caplog):
    first = run_requests(0, 1)
    assert "replaying" not in caplog.text
    assert_array_equal(run_requests(0, 1), first)
    assert len(ibm.jobs) == 2
    assert caplog.text.count("replaying") == caplog.text.count("--run-dir") == 1
    assert "in Python pass fresh=True" in caplog.text


def test_restarts_share_budget_including_from_checkpoint(ibm):
    for requests in ([0, 1, 2], [0, 1, 2], [1, 2], [2], [0, 1, 5]):
        with pytest.raises(BudgetError, match="ibm_alpha-1"):
            run_requests(*requests, budget_seconds=6)
    assert len(ibm.jobs) == 2
    run_requests(2, 3, budget_seconds=10)
    assert [path.name for path in Path(DEFAULT_RUNS_DIRECTORY).glob("ibm*")] == ["ibm_alpha-1"]


def test_different_workload_with_common_prefix_has_own_budget(ibm):
    for _ in range(2):
        for requests in ([0, 1], [2, 3], [0, 4, 5]):
            run_requests(*requests, budget_seconds=6)
        assert len(ibm.jobs) == 6


def test_unseeded_rerun_submits_nothing_while_old_jobs_are_in_flight(ibm):
    ibm.polls_to_finish = 1000
    with pytest.raises(Detached):
        run_requests(0, detach=True)
    with pytest.raises(JobError, match=r"still in flight.*seed them.*jobs cancel .*ibm_alpha-1"):
        run_requests(1)
    assert len(ibm.jobs) == 1

    ibm.polls_to_finish = 2
    cancel_jobs(Path(DEFAULT_RUNS_DIRECTORY, "ibm_alpha-1"))
    run_requests(1)


def test_in_flight_jobs_do_not_block_other_command_line(ibm, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "script.py", raising=False)
    submit_detached_jobs(ibm, ROWS + 1, run_dir=None)
    monkeypatch.setattr(sys, "argv", [*sys.argv, "other.csv"])
    assert_cosine_values(*run_requests(0))
    assert sum(job.is_pending for job in ibm.jobs) == 6


@pytest.mark.parametrize(("shift", "fresh", "jobs"), [(1, False, 3), (0, False, 2), (0, True, 3)])
def test_two_runtimes_may_be_open_at_once(ibm, shift, fresh, jobs):
    first, second = (create_fake_service_runtime(run_dir=None, fresh=fresh) for _ in range(2))
    with first, second:
        first.run(COSINE, ROWS)
        second.run(COSINE, ROWS + shift)
        assert_cosine_values(first.run(COSINE, ROWS))
    assert len(ibm.jobs) == jobs


def test_least_busy_rerun_finds_jobs_on_original_device(ibm):
    first = run_requests(0, device="least_busy")
    ibm.queue_lengths["ibm_beta"] = 99
    assert_array_equal(run_requests(0, 1, device="least_busy")[:1], first)
    assert_array_equal(run_requests(0, device="ibm_beta"), first)
    run_requests(2, device="least_busy")
    assert [job.backend for job in ibm.jobs] == ["ibm_beta", "ibm_beta", "ibm_alpha"]


@pytest.mark.parametrize("run_dir", [None, "run"])
def test_fresh_samples_new_shots_on_every_run(ibm, run_dir):
    runs = [run_requests(0, run_dir=run_dir, fresh=n > 0, budget_seconds=4)[0] for n in range(3)]
    assert len({values.tobytes() for values in runs}) == 3
    assert_array_equal(run_requests(0, run_dir=run_dir)[0], runs[-1])
    assert len(list(Path().rglob("*.sqlite"))) == 3


@pytest.mark.parametrize("run_dir", [None, "run"])
def test_interrupted_fresh_run_is_resumed(ibm, run_dir):
    run_requests(0, 1, run_dir=run_dir)
    qpu = create_fake_service_runtime(run_dir=run_dir, fresh=True)
    with pytest.raises(ZeroDivisionError), qpu:
        len(qpu.run(COSINE, ROWS)) / 0
    run_requests(0, 1, run_dir=run_dir, fresh=True)
    assert len(ibm.jobs) == 4

    submit_detached_jobs(ibm, run_dir=run_dir, fresh=True)
    assert_cosine_values(create_job_per_row_runtime(run_dir=run_dir, fresh=True).run(COSINE, ROWS))
    assert len(ibm.jobs) == 10


def test_journal_is_archived_intact_unless_jobs_are_in_flight(ibm):
    submit_detached_jobs(ibm)
    with pytest.raises(RuntimeError, match=r"job-5 is still in flight.*jobs cancel"):
        archive_journal(Path("run"))
    with pytest.raises(RuntimeError, match="still in flight"):
        create_job_per_row_runtime(fresh=True).run(COSINE, ROWS)
    qpu = create_job_per_row_runtime()
    qpu.run(COSINE, ROWS)
    before = Path("run/journal.sqlite").read_bytes()
    archive_journal(Path("run"))
    qpu.run(COSINE, ROWS)
    assert Path("run/journal-earlier.sqlite").read_bytes() == before
    assert (qpu.usage.jobs, len(ibm.jobs)) == (6, 12)
