"""Journals of versions 1 and 2 open whole, and resume with nothing run or paid again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import qhybrid as qh
from qhybrid.files.run_directory import DEFAULT_RUNS_DIRECTORY, JOURNAL_FILE
from qhybrid.runtime.execution.job_management import collect_jobs, list_jobs
from qhybrid.runtime.journal import schema
from qhybrid.runtime.journal.database import Journal
from tests.released.journals.work import ROWS, gradients, on_a_model
from tests.runtime import client
from tests.runtime.fixtures import create_fake_service_runtime, ibm  # noqa: F401
from tests.runtime.programs import COSINE

FIXTURES = Path(__file__).parent / "journals"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


def copy_journal(name, directory):
    directory.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(FIXTURES / f"{name}.sqlite", directory / JOURNAL_FILE))


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


@pytest.fixture
def service(ibm):  # noqa: F811
    """The stand-in as the release left it, with the jobs under the second instance."""
    ibm.instances = (client.INSTANCE, client.SECOND_INSTANCE)
    ibm.caller = client.SECOND_INSTANCE
    for session in EXPECTED["sessions"].values():
        ibm._handle_open(json.dumps(session))
    for job in EXPECTED["jobs"]:
        ibm._handle_submit(json.dumps(job["post"]))
        if job["seconds"]:
            ibm.jobs[-1].status, ibm.jobs[-1].seconds = "Completed", job["seconds"]
    for name in ibm.sessions:
        ibm._handle_close(name)
    assert [job.is_pending for job in ibm.jobs] == [False] * 4 + [True] * 2
    return ibm


def resume_run(**settings):
    with create_fake_service_runtime(
        mitigation="auto", pack=False, circuits_per_job=2, **settings
    ) as qpu:
        assert_allclose(qpu.run(COSINE, ROWS), EXPECTED["finished"], atol=1e-12)
        assert_allclose(qpu.run(COSINE, -ROWS), np.cos(ROWS), atol=0.25)
    return qpu


def test_device_model_journal_replays_stored_values(tmp_path):
    copy_journal("model", tmp_path)
    for _ in range(2):
        qpu, values = on_a_model(tmp_path)
        assert_allclose(values, EXPECTED["on_model"], atol=1e-12)
        assert qpu.usage.jobs == 3
    assert Journal(tmp_path).get_note("began") == 1


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_a_run_from_before_shifts_were_grouped_keeps_its_circuits(tmp_path, version):
    copy_journal(f"gradients{version}", tmp_path)
    qpu, derivatives = gradients(tmp_path)
    assert qpu.usage.jobs == 2
    assert_allclose(derivatives, np.load(FIXTURES / f"gradients{version}.npy"), atol=1e-9)

    layer = qh.QuantumLayer(qh.circuits.bel(4, 1, entangle=False), seed=0, backend=qpu)
    before, cost = qpu.usage.executions, qh.estimate_cost(layer, torch.ones(1, 4), qpu)
    layer(torch.ones(1, 4)).sum().backward()
    assert qpu.usage.executions - before == cost.executions


def test_an_old_journal_without_jobs_is_a_new_run(tmp_path):
    execute_sql(copy_journal("gradients2", tmp_path), "DELETE FROM jobs")
    assert qh.Runtime("fake_manila", run_dir=tmp_path).groups_shifts()
    assert gradients(tmp_path)[0].groups_shifts()


def test_a_devices_journal_resumes_and_keeps_its_charges(service):
    copy_journal("device", Path("run"))
    assert create_fake_service_runtime().usage.qpu_seconds == pytest.approx(EXPECTED["qpu_seconds"])
    qpu = resume_run()
    assert len(service.jobs) == len(service.list_completed_jobs()) == 6
    idle = 3 * 1.5
    assert qpu.usage.qpu_seconds == pytest.approx(
        service.get_charged_seconds(client.SECOND_INSTANCE) + idle
    )


@pytest.mark.parametrize("finished", [False, True])
def test_numbered_run_directory_is_found(service, finished):
    copy_journal("model", Path(DEFAULT_RUNS_DIRECTORY, "ibm_alpha-2"))
    journal = copy_journal("device", Path(DEFAULT_RUNS_DIRECTORY, "ibm_alpha-1"))
    if finished:
        journal.with_name("finished").touch()
    assert resume_run(run_dir=None).run_dir.name == "ibm_alpha-1"
    assert len(service.jobs) == 6


def test_version1_run_is_mitigated_only_on_explicit_request(tmp_path):
    copy_journal("model", tmp_path)

    def circuits(**settings):
        qpu = qh.Runtime("fake_manila", shots=1, pack=False, run_dir=tmp_path, **settings)
        before, cost = qpu.usage.executions, qpu.estimate(COSINE, ROWS)
        qpu.run(COSINE, ROWS)
        assert qpu.usage.executions - before == cost.executions
        return cost.executions

    assert [circuits(), circuits(mitigation="calibrated")] == [6, 7]


def test_jobs_marked_deleted_under_another_instance_are_recovered(service):
    execute_sql(
        copy_journal("device", Path("run")),
        "UPDATE jobs SET state = 'cancelled', reason = 'deleted at the service', billed = 1 "
        "WHERE state = 'submitted'",
    )
    resume_run()
    assert len(service.jobs) == 6


def test_listing_leaves_the_file_alone_and_collecting_finishes_it(service):
    path = copy_journal("device", Path("run"))
    assert [entry.state for entry in list_jobs(path.parent)] == ["done"] * 4 + ["submitted"] * 2
    assert path.read_bytes() == (FIXTURES / "device.sqlite").read_bytes()
    for job in service.jobs:
        job.polls_left = 0
    collect_jobs(path.parent)
    assert {entry.state for entry in list_jobs(path.parent)} == {"done"}


def test_interrupted_migration_changes_nothing(tmp_path, monkeypatch):
    path = copy_journal("model", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "compute_fingerprint", lambda *parts: 1 / 0)
        with pytest.raises(OSError, match="cannot use the journal"):
            on_a_model(tmp_path)
    assert path.read_bytes() == (FIXTURES / "model.sqlite").read_bytes()
    assert_allclose(on_a_model(tmp_path)[1], EXPECTED["on_model"], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE results SET bits = CAST('x' || substr(bits, 2) AS BLOB)",
        "UPDATE results SET bits = substr(bits, 1, length(bits) - 1)",
        "UPDATE results SET width = 99",
        "UPDATE layouts SET json = substr(json, 2)",
        "DELETE FROM layouts",
    ],
)
def test_damage_from_before_the_checksums_names_the_journal(tmp_path, damage):
    execute_sql(copy_journal("model", tmp_path), damage)
    with pytest.raises(OSError, match=r"journal\.sqlite.* is damaged"):
        on_a_model(tmp_path)
