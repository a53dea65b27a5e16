"""Wrote the fixtures beside it. Run it at the commit that added it, with release 0.1.0."""

import json
import os
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.runtime.stand_in import StandIn
from work import ROWS, on_a_model

from qhybrid.runtime import Detached
from tests.runtime import client
from tests.runtime.fixtures import on_stand_in
from tests.runtime.programs import COSINE

HERE = Path(__file__).parent.absolute()
SECOND = client.INSTANCE.replace("first", "second")


class Recorder(StandIn):
    def _submit(self, body, **request):
        posts.append(json.loads(body))
        return super()._submit(body, **request)


os.chdir(tempfile.mkdtemp())
posts = []
_, on_model = on_a_model("model")

# A finished request in a session, then one in a batch with two of its three jobs still queued.
with Recorder(instances=(client.INSTANCE, SECOND), idle_seconds=1.5) as ibm:
    os.environ.update(client.environment(ibm.url))
    socket.getaddrinfo = client.only(ibm.url, [])
    settings = {"service": client.service(SECOND), "pack": False, "circuits_per_job": 2}
    finished = on_stand_in(mode="session", **settings).run(COSINE, ROWS)
    ibm.polls_to_finish = 1
    ibm.inject("before submit", None, lambda: setattr(ibm, "polls_to_finish", 1000))
    qpu = on_stand_in(detach=True, **settings)
    with suppress(Detached):
        qpu.run(COSINE, -ROWS)

shutil.copy("model/journal.sqlite", HERE / "model.sqlite")
shutil.copy("run/journal.sqlite", HERE / "device.sqlite")
record = {
    "on_model": [values.tolist() for values in on_model],
    "finished": finished.tolist(),
    "qpu_seconds": qpu.usage.qpu_seconds,
    "sessions": ibm.sessions,
    "jobs": [
        {"post": post, "seconds": job.seconds} for post, job in zip(posts, ibm.jobs, strict=True)
    ],
}
(HERE / "expected.json").write_text(json.dumps(record) + "\n")
