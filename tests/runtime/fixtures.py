"""Fixtures for tests that use the fake service. Import them where they are needed."""

import socket
import ssl
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from urllib3.util import Retry

from qhybrid.devices import catalog
from qhybrid.runtime import Detached, Limits, Runtime
from tests.runtime import client
from tests.runtime.fake_service import FakeRuntimeService
from tests.runtime.programs import COSINE, ROWS

FAST_LIMITS = Limits(window_seconds=0, pause_seconds=0.001)


@pytest.fixture
def ibm(monkeypatch, tmp_path):
    """Run a fake service, which is the only address that the test can reach."""
    unexpected_addresses = []
    with FakeRuntimeService() as fake_service:
        for name, value in client.create_environment(fake_service.url).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(
            socket,
            "getaddrinfo",
            client.create_guarded_resolver(fake_service.url, unexpected_addresses),
        )
        monkeypatch.setattr(catalog, "QiskitRuntimeService", client.create_service)
        monkeypatch.setattr(Retry, "get_backoff_time", lambda self: 0)
        # Each client would load all trusted certificates, although the fake service uses plain
        # HTTP.
        monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)
        monkeypatch.chdir(tmp_path)
        yield fake_service
    assert not unexpected_addresses


def create_fake_service_runtime(
    device="ibm_alpha", *, circuits_per_job=None, limits=FAST_LIMITS, **settings
):
    """Create a Runtime on a real device of the fake service, with `run_dir="run"`.

    It has no mitigation by default, so that a job holds only the data rows.
    """
    settings = {"mitigation": "none"} | settings
    settings = {"shots": 200, "budget_seconds": 100, "run_dir": "run"} | settings
    if circuits_per_job:
        limits = replace(limits, executions=circuits_per_job * settings["shots"])
    return Runtime(device, limits=limits, **settings)


def create_job_per_row_runtime(**settings):
    """Create a Runtime that submits one job for each of the six `ROWS`."""
    return create_fake_service_runtime(pack=False, circuits_per_job=1, **settings)


def assert_cosine_values(values):
    assert_allclose(values, np.cos(ROWS), atol=0.25)


def submit_detached_jobs(ibm, rows=ROWS, **settings):
    """Submit six jobs and detach. They finish once they are polled."""
    ibm.polls_to_finish = 1000
    with pytest.raises(Detached):
        create_job_per_row_runtime(detach=True, **settings).run(COSINE, rows)
    ibm.polls_to_finish = 2
    for job in ibm.jobs:
        job.polls_left = 2
