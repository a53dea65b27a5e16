"""The interface of a job transport, and its local implementation. See also `ibm_transport`."""

from abc import ABC, abstractmethod
from typing import Any

from qiskit.providers import BackendV2
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Executor, QuantumProgram

from qhybrid.runtime.journal.records import JobRecord

ClientJob = Any
"""The client's RuntimeJobV2 or LocalRuntimeJob, which share no base class."""


class JobTransport(ABC):
    """Submits and finds jobs. The defaults assume no sessions, usage reports or rate limit."""

    is_remote = False
    instance: str | None = None

    @abstractmethod
    def submit_job(self, program: QuantumProgram, record: JobRecord, seed: int) -> ClientJob:
        """Submit `program` with the tag and time limit of `record`. `seed` seeds a simulator."""

    @abstractmethod
    def find_jobs(self, record: JobRecord) -> list[ClientJob]:
        """Return all jobs with the tag of `record`."""

    def get_quota_seconds(self) -> float | None:
        """Return the remaining QPU seconds of the charged instance, or None if unknown."""
        return None

    def open_session(self, remaining_seconds: float) -> str | None:
        """Open a batch or session if one is needed, and return its id, if any."""
        return None

    def discard_expired_session(self) -> bool:
        """Return whether the batch or session has ended. If so, `open_session` opens another."""
        return False

    def has_session_timed_out(self, record: JobRecord, job: ClientJob) -> bool:
        """Return whether `job` ended because its batch or session reached its time limit."""
        return False

    def update_session_usage(self) -> None:
        """Record the current usage of each open session in the journal."""
        return None

    def close(self, *, cancel: bool = False) -> None:
        """Stop accepting jobs. With `cancel`, a session also cancels its pending jobs."""
        return None


class LocalTransport(JobTransport):
    """Runs jobs on a device model, through the same Executor as for IBM's service."""

    def __init__(self, device: BackendV2) -> None:
        # The engine imports torch, which jobs on a real device do not need.
        from qhybrid.runtime.emulation.tiled_simulator import TiledSimulator

        self._simulator = device if isinstance(device, AerSimulator) else TiledSimulator(device)
        self._latest_jobs: dict[str, list[ClientJob]] = {}

    def submit_job(self, program: QuantumProgram, record: JobRecord, seed: int) -> ClientJob:
        if hasattr(self._simulator, "joint_readouts"):
            self._simulator.joint_readouts = program.passthrough_data
        # By default, local mode rounds angles to five decimals.
        options = {"simulator": {"seed_simulator": seed, "angle_decimals": 14}}
        job = Executor(self._simulator, options).run(program)
        # Blocking here keeps only one job in memory, and propagates the simulator's exception.
        job.result()
        self._latest_jobs = {record.tag: [job]}
        return job

    def find_jobs(self, record: JobRecord) -> list[ClientJob]:
        return self._latest_jobs.get(record.tag, [])
