"""A program for tests to kill: two requests, of which the second depends on the first's result."""

import os
import socket
import sys

import numpy as np

from qhybrid.runtime import Limits, Runtime
from tests.runtime import client
from tests.runtime.programs import COSINE, ROWS


def create_runtime(mode, run_dir, instance=None, fresh=False):
    # A job holds three rows and their calibration.
    limits = Limits(executions=800, window_seconds=0, pause_seconds=0.001)
    settings = {"shots": 200, "budget_seconds": 100, "pack": False, "limits": limits}
    return Runtime(
        "ibm_beta",
        client.create_service(instance),
        mode=mode,
        fresh=fresh,
        run_dir=run_dir,
        **settings,
    )


def run_requests(mode, run_dir, **settings):
    with create_runtime(mode, run_dir, **settings) as qpu:
        return qpu.run(COSINE, ROWS + np.cumsum(qpu.run(COSINE, ROWS), axis=0))


def main(environment, working_directory, mode, run_dir="run", exit_code=0, **settings):
    os.environ.update(environment)
    os.chdir(working_directory)
    socket.getaddrinfo = client.create_guarded_resolver(environment["QISKIT_IBM_URL"], [])
    run_requests(mode, run_dir, **settings)
    sys.exit(exit_code)
