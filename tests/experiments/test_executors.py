"""Results equal those of a serial run after a killed command and after a lost Dask worker."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

from qhybrid.cli.main import main
from qhybrid.spec import override
from qhybrid.studies import Runner, Trial, alam
from tests.experiments.sample_trials import compute_sum, create_product_trials, raise_error

pytestmark = pytest.mark.slow

SPEC = override(alam.QUICK, {"seeds": 2, "epochs": 2, "autoencoder_epochs": 2})
COMMAND = ["study", "alam", "--quick", "--seeds=2", "--epochs=2", "--autoencoder-epochs=2"]


@pytest.fixture
def start_python(tmp_path):
    """Return a function that starts Python with two threads, which the runner must limit to one."""
    processes = []
    environment = os.environ | {
        "OMP_NUM_THREADS": "2",
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "TMPDIR": str(tmp_path),
    }

    def start_process(*arguments):
        processes.append(subprocess.Popen([sys.executable, *arguments], env=environment))
        return processes[-1]

    yield start_process
    for process in reversed(processes):
        process.kill()
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_killed_command_leaves_no_worker_and_resumes(tmp_path, start_python):
    command = [*COMMAND, f"--out={tmp_path}", "--format=json"]
    killed_process = start_python(
        "-c", "from qhybrid.cli.main import main; main()", *command, "--workers=2"
    )
    wait_until(lambda: len(list(tmp_path.glob("trials/*.json"))) >= 5)
    children = psutil.Process(killed_process.pid).children()
    killed_process.kill()
    assert len(children) >= 2
    wait_until(lambda: all(map(has_exited, children)))
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("trials/*.json")}
    assert not (tmp_path / "results.json").exists()
    assert not list(tmp_path.glob("qhybrid-*"))

    result = CliRunner().invoke(main, command)
    with Runner() as runner:
        assert json.loads(result.stdout) == alam.run(SPEC, runner).table
    assert "stored earlier" in result.stderr
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


def test_dask_run_survives_lost_worker_and_reports_lost_scheduler(tmp_path, start_python):
    distributed = pytest.importorskip("distributed")
    scheduler_file = tmp_path / "scheduler.json"
    loopback_options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    scheduler = start_python(
        "-m",
        "dask",
        "scheduler",
        "--port=0",
        f"--scheduler-file={scheduler_file}",
        *loopback_options,
    )
    wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
    address = json.loads(scheduler_file.read_text())["address"]
    workers = [
        start_python(
            "-m", "dask", "worker", address, "--nthreads=1", "--no-nanny", *loopback_options
        )
        for _ in range(2)
    ]
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)

    def kill_worker(status):
        if status.done == 5:
            workers[0].kill()
            workers[0].wait()

    trials = [
        *create_product_trials(40),
        Trial(compute_sum, {"values": np.arange(3.0), "specs": [SPEC]}),
    ]
    with Runner() as runner:
        expected = [result["values"].tolist() for result in runner.run(trials)]
    with Runner(scheduler=address, on_progress=kill_worker) as runner:
        assert [result["values"].tolist() for result in runner.run(trials)] == expected
        assert [worker.poll() is None for worker in workers] == [False, True]
        (result,) = runner.run(create_product_trials(1, log_path=os.devnull))
        assert (result["process"], result["threads"]) == (workers[1].pid, 1)
        with pytest.raises(ValueError, match="no good"):
            runner.run([Trial(raise_error, {"reason": "no good"})])

    def kill_scheduler(status):
        if status.done:
            scheduler.kill()

    short_timeout = {"distributed.comm.timeouts.connect": "1s"}
    with (
        pytest.importorskip("dask").config.set(short_timeout),
        Runner(scheduler=str(scheduler_file), on_progress=kill_scheduler) as runner,
        pytest.raises(RuntimeError, match="scheduler was lost"),
    ):
        runner.run(create_product_trials(200))
