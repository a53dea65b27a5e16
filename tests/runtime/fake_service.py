"""A loopback fake of IBM's REST service, for the unmodified client.

It enforces the documented limits, simulates submitted jobs, and injects faults on request.
A job advances each time it is polled, and time passes only while jobs run. So only the rate limit
depends on the real clock.
"""

import json
import re
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs

import jwt
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

from tests.runtime import fake_service_devices as devices
from tests.runtime.client import INSTANCE, TOKEN
from tests.runtime.fake_service_http import ROUTES, Handler, HTTPFault

UNITS_PER_SECOND = 3


@dataclass
class FakeJob:
    id: str
    backend: str
    tags: list
    session_id: str | None
    max_execution_time: int | None
    program: object
    polls_left: int
    instance: str
    status: str = "Queued"
    reason: str | None = None
    code: int | None = None
    seconds: float = 0
    result: str = ""
    finished: datetime | None = None

    @property
    def executions(self):
        return self.program.shots * sum(item.size() for item in self.program.items)

    @property
    def is_pending(self):
        return self.status in ("Queued", "Running")

    def end(self, status, code=None, reason=None):
        if self.is_pending:
            self.status, self.code, self.reason = status, code, reason

    def describe(self):
        return {
            "id": self.id,
            "backend": self.backend,
            "program": {"id": "executor"},
            "tags": self.tags,
            "session_id": self.session_id,
            "state": {"status": self.status, "reason": self.reason, "reason_code": self.code},
        }


@dataclass
class FakeRuntimeService:
    allows_sessions: bool = True
    max_executions: int = 10_000_000
    max_payload: int = 50_000_000
    # Only the tests of the rate limit set a nonzero window.
    window_seconds: float = 0
    polls_to_finish: int = 2
    seconds_per_execution: float = 0.0003
    idle_seconds: float = 0
    billing_pending: bool = False
    # By job index, the number of parts that a job is split into, each with a job's overhead.
    split_counts: dict = field(default_factory=dict)
    # How usage is reported: in "seconds", only in "details", or only in "units".
    usage_format: str = "seconds"
    # A batch's time limit, the final status of its queued jobs, and whether times are reported.
    batch_seconds: float = 600
    expiry: tuple = ("Cancelled",)
    reports_timestamps: bool = True
    # Each instance's QPU seconds. Jobs stay queued once they are used up.
    quota: float | None = None
    page_size: int = 20
    rep_delays_us: dict = field(default_factory=dict)
    offline: tuple = ()
    instances: tuple = (INSTANCE,)
    queue_lengths: dict = field(default_factory=lambda: {"ibm_alpha": 7, "ibm_beta": 2})

    def __post_init__(self):
        self.jobs, self.sessions, self.calls = [], {}, []
        self.properties = {name: devices.load_device_json(name, "props") for name in devices.MODELS}
        self.now, self.caller = datetime(2030, 1, 1, tzinfo=UTC), None
        self._faults, self._submission_times = defaultdict(deque), []
        self._lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.fake_service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def inject(self, event, *faults):
        """Queue `faults` for the next occurrences of `event`, such as "after submit".

        A fault is an exception to respond with, a function to call, or None to skip an occurrence.
        """
        self._faults[event].extend(faults)

    def list_completed_jobs(self):
        return [job for job in self.jobs if job.status == "Completed"]

    def get_charged_seconds(self, instance=INSTANCE):
        return sum(job.seconds for job in self.jobs if job.instance == instance)

    def expire_sessions(self):
        """Advance the clock until every batch and session has reached its time limit."""
        for session in self.sessions.values():
            session.setdefault("started_at", self.now)
        self._advance_clock(max(session["max_ttl"] for session in self.sessions.values()))

    def _advance_clock(self, seconds):
        self.now += timedelta(seconds=seconds)
        for name, session in self.sessions.items():
            duration = self.now - session.get("started_at", self.now)
            if session["state"] != "closed" and duration.total_seconds() >= session["max_ttl"]:
                session.update(state="closed", accepting_jobs=False, closed_at=self.now)
                for job in self._list_session_jobs(name):
                    if job.status == "Queued":
                        self._end_job(job, *self.expiry)

    def _list_session_jobs(self, session):
        return [job for job in self.jobs if job.session_id == session]

    def _end_job(self, job, *outcome):
        if job.is_pending:
            job.end(*outcome)
            job.finished = self.now

    def handle_request(self, method, path, query, body, headers):
        for verb, pattern, name in ROUTES:
            if verb == method and (match := re.fullmatch(pattern, path)):
                if name != "token" and not headers.get("Authorization", "").startswith("Bearer "):
                    raise HTTPFault(401, 1219, "Error authenticating user.")
                with self._lock:
                    self.calls.append(name)
                    self.caller = headers.get("Service-CRN")
                    self._trigger_fault(f"before {name}")
                    reply = getattr(self, f"_handle_{name}")(
                        *match.groups(), query=query, body=body
                    )
                    self._trigger_fault(f"after {name}")
                    return reply
        raise HTTPFault(404, 1291, f"no route {method} {path}")

    def _trigger_fault(self, event):
        fault = self._faults[event].popleft() if self._faults[event] else None
        if isinstance(fault, Exception):
            raise fault
        if fault:
            fault()

    def _handle_token(self, body, **_):
        if parse_qs(body.decode())["apikey"] != [TOKEN]:
            raise HTTPFault(400, "BXNIM0415E", "Provided API key could not be found.")
        now = int(time.time())
        key = jwt.Key.load("k" * 32, "HS256")
        return {"access_token": jwt.encode({"iat": now, "exp": now + 3600}, key)}

    def _handle_instances(self, **_):
        item = {"tags": [], "service_plan_unique_id": "plan", "doc": {"extensions": {"a": 1}}}
        return {"items": [item | {"crn": c, "name": c.split(":")[-3]} for c in self.instances]}

    def _handle_plan(self, **_):
        return {
            "overview_ui": {"en": {"display_name": "open"}},
            "metadata": {"pricing": {"type": "free"}},
        }

    def _handle_backends(self, **_):
        states = dict.fromkeys(self.offline, "offline")
        return {
            "devices": [
                {"name": name, "status": {"name": states.get(name, "online")}}
                | {"qubits": 5, "queue_length": length}
                for name, length in self.queue_lengths.items()
            ]
        }

    def _handle_device(self, name, part, **_):
        if part == "status":
            return {"state": True, "status": "active", "length_queue": self.queue_lengths[name]}
        if part == "properties":
            return self.properties[name]
        delay = self.rep_delays_us.get(name, 250)
        return devices.load_device_json(name, "conf") | {"default_rep_delay": delay}

    def _handle_quota(self, **_):
        used = self.get_charged_seconds(self.caller)
        unit, rate = ("seconds", 1) if self.usage_format == "seconds" else ("ru", UNITS_PER_SECOND)
        reply = {f"usage_consumed_{unit}": rate * used}
        if self.quota is not None:
            reply[f"usage_limit_{unit}"] = rate * self.quota
            reply["usage_limit_reached"] = used >= self.quota
        return reply

    def _create_usage(self, seconds):
        usage = {"status": "complete", "value": UNITS_PER_SECOND * seconds}
        if self.usage_format != "units":
            usage["details"] = [{"metric": {"value": seconds}}]
        return usage

    def _handle_open(self, body, **_):
        request = json.loads(body)
        if request["mode"] == "dedicated" and not self.allows_sessions:
            raise HTTPFault(400, 1352, "You are not authorized to run a session on the open plan.")
        name = f"session-{len(self.sessions)}"
        self.sessions[name] = request | {
            "id": name,
            "backend_name": request["backend"],
            "state": "active",
            "accepting_jobs": True,
            "max_ttl": request.get("max_ttl") or self.batch_seconds,
            "instance": self.caller,
        }
        return self.sessions[name]

    def _get_session(self, name):
        if name not in self.sessions or self.sessions[name]["instance"] != self.caller:
            raise HTTPFault(404, 1291, "Session not found.")
        return self.sessions[name]

    def _handle_session(self, name, **_):
        session, jobs = self._get_session(name), self._list_session_jobs(name)
        if not session["accepting_jobs"] and not any(job.is_pending for job in jobs):
            session["state"] = "closed"
            session.setdefault("closed_at", self.now)
        used = sum(job.seconds + self.idle_seconds for job in jobs if job.seconds)
        reply = session | {
            key: self._format_time(session.get(key)) for key in ("started_at", "closed_at")
        }
        if self.usage_format == "seconds":
            reply["elapsed_time"] = used
        return reply | {"usage": self._create_usage(used)}

    def _format_time(self, timestamp):
        return (
            timestamp.isoformat().replace("+00:00", "Z")
            if timestamp and self.reports_timestamps
            else None
        )

    def _handle_close(self, name, **_):
        self._get_session(name)["accepting_jobs"] = False

    def _handle_abort(self, name, **_):
        self._handle_close(name)
        for job in self._list_session_jobs(name):
            self._end_job(job, "Cancelled")

    def _handle_submit(self, body, **_):
        if sum(time.time() - at < self.window_seconds for at in self._submission_times) >= 5:
            self.calls.append("too fast")
            raise HTTPFault(429, 1429, "Too many requests.")
        if len(body) > self.max_payload:
            raise HTTPFault(413, 1413, "Payload too large.")
        request = json.loads(body)
        tags, session_id = request.get("tags", []), request.get("session_id")
        if len(tags) > 8 or any(len(tag) > 86 for tag in tags) or request.get("cost", 0) > 10800:
            raise HTTPFault(400, 1400, "Invalid tags or cost.")
        if session_id and not self._get_session(session_id)["accepting_jobs"]:
            raise HTTPFault(400, 1217, "Session has been closed.")
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[request["params"]["schema_version"]]
        program, _ = converter.decoder(converter.model.model_validate(request["params"]))
        name, backend = f"job-{len(self.jobs)}", request["backend"]
        time_limit = request.get("cost")
        self.jobs.append(
            FakeJob(
                name,
                backend,
                tags,
                session_id,
                time_limit,
                program,
                self.polls_to_finish,
                self.caller,
            )
        )
        self._submission_times.append(time.time())
        return {"id": name, "backend": backend}

    def _handle_search(self, query, **_):
        instance_jobs = [job for job in self.jobs if job.instance == self.caller]
        matches = [job.describe() for job in instance_jobs if set(query["tags"]) <= set(job.tags)]
        matches = matches if query.get("sort") == ["ASC"] else matches[::-1]
        start, size = int(query.get("offset", [0])[0]), min(int(query["limit"][0]), self.page_size)
        return {"jobs": matches[start : start + size], "count": len(matches)}

    def _get_job(self, name):
        for job in self.jobs:
            if job.id == name and job.instance == self.caller:
                return job
        raise HTTPFault(404, 1291, "Job not found.")

    def _handle_poll(self, name, **_):
        job = self._get_job(name)
        job.polls_left -= 1
        has_quota = self.quota is None or self.get_charged_seconds(job.instance) < self.quota
        if job.is_pending and has_quota and job.polls_left <= 1:
            job.status = "Running"
            if job.session_id:
                self.sessions[job.session_id].setdefault("started_at", self.now)
            if job.polls_left <= 0:
                self._execute_job(job)
        return job.describe()

    def _execute_job(self, job):
        if job.executions > self.max_executions:
            return self._end_job(job, "Failed", 1520, "Too many executions.")
        if problem := devices.find_job_error(job):
            return self._end_job(job, "Failed", *problem)
        split_count = self.split_counts.get(self.jobs.index(job), 1)
        seconds = 2 * split_count + job.executions * self.seconds_per_execution
        job.seconds = min(seconds, job.max_execution_time or seconds)
        self._advance_clock(job.seconds + self.idle_seconds)
        if job.seconds < seconds:
            return self._end_job(job, "Cancelled", 1305, "Ran too long.")
        job.result = devices.simulate_job(job, self.list_completed_jobs())
        return self._end_job(job, "Completed")

    def _handle_result(self, name, **_):
        return self._get_job(name).result

    def _handle_metrics(self, name, **_):
        job = self._get_job(name)
        usage = self._create_usage(job.seconds)
        if self.billing_pending or job.is_pending:
            usage = {"status": "pending"}
        elif self.usage_format == "seconds":
            usage["qpu_charge_time_seconds"] = job.seconds
        return {"usage": usage, "timestamps": {"finished": self._format_time(job.finished)}}

    def _handle_cancel(self, name, **_):
        job = self._get_job(name)
        if not job.is_pending:
            raise HTTPFault(409, 1306, "Job is in a terminal state.")
        # A job that is stopped while it runs is charged for what it has used.
        job.seconds = 1 if job.status == "Running" else 0
        self._end_job(job, "Cancelled")
