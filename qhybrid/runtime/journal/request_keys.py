"""The journal keys of a call of `Runtime.run`, and of each of its jobs."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from qiskit_ibm_runtime import QuantumProgram

from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import get_added_fields, stored_as
from qhybrid.files.version1 import journals as version1
from qhybrid.program import Program
from qhybrid.program.backend import validate_angles
from qhybrid.program.measurement import MAX_PARITY_QUBITS
from qhybrid.runtime.cost import Cost
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import IN_FLIGHT_STATES, JobState, RequestKey
from qhybrid.runtime.mitigation.options import Mitigation


@stored_as("Call", "program angles bundles")
class RunArguments(NamedTuple):
    """The arguments of `Runtime.run`."""

    program: Program
    angles: np.ndarray
    bundles: np.ndarray | None

    @classmethod
    def validate(cls, program: Program, angles: np.ndarray, bundles: np.ndarray | None) -> Self:
        """Convert to contiguous float64 `angles` and int64 `bundles`, or raise `ValueError`."""
        angles = validate_angles(program, angles)
        if bundles is not None:
            bundles = np.ascontiguousarray(bundles, np.int64)
            if bundles.shape != (len(angles),):
                raise ValueError(f"bundles must have shape ({len(angles)},), got {bundles.shape}")
        return cls(program, angles, bundles)


@stored_as("Setup", "device shots pack gap seed stage calibration mitigation")
class RunSettings(NamedTuple):
    """The settings that determine a call's result. A real device has no `seed` or `calibration`."""

    device: str
    shots: int
    pack: bool
    gap: int
    seed: int | None
    stage: str
    calibration: str | None
    mitigation: Mitigation


class RequestCounter:
    """Distinguishes equal calls by their occurrence count, so that each gets its own shots."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def compute_key(self, call: RunArguments, setup: RunSettings) -> RequestKey:
        """Compute the key of the next occurrence of `call` under `setup`."""
        content_hash, version1_hash = _compute_content_hashes(call, setup)
        return RequestKey(
            compute_fingerprint(content_hash, self._counts[content_hash]),
            version1.compute_request_hash(version1_hash, self._counts[version1_hash]),
        )

    def record_call(self, call: RunArguments, setup: RunSettings) -> None:
        """Count one completed occurrence of `call` under `setup`."""
        self._counts.update(set(_compute_content_hashes(call, setup)))


class JobChunk(NamedTuple):
    """The work of one job. `key` identifies its full content, and `seed` seeds a simulator."""

    key: str
    cost: Cost
    seed: int
    build_job: Callable[[], QuantumProgram]
    process_result: Callable[[np.ndarray], None]


def format_chunk_key(request: RequestKey, circuits: slice) -> str:
    """Return the key of the slice `circuits` of `request`."""
    return f"{request.name}/{circuits.start}-{circuits.stop}"


def list_submitted_chunks(request: RequestKey, journal: Journal) -> list[slice]:
    """List the circuit slices of the jobs of `request` that a rerun must keep."""
    states = (*IN_FLIGHT_STATES, JobState.DONE, JobState.CANCELLED)
    keys = [job.chunk for job in journal.list_request_jobs(request.name) if job.state in states]
    return [slice(*map(int, key.partition("/")[2].split("-"))) for key in keys]


def _compute_content_hashes(call: RunArguments, setup: RunSettings) -> tuple[str, str]:
    settings = (setup.device, setup.shots, setup.pack, setup.gap, setup.seed, setup.stage)
    content_hash = compute_fingerprint(call, setup)
    # Version 1 had no mitigation, no later options, and no probabilities of many qubits.
    has_added_fields = any(get_added_fields(record) for record in (call, setup))
    is_wide = (projectors := call.program.projectors) and len(projectors.qubits) > MAX_PARITY_QUBITS
    if is_wide or setup.mitigation != Mitigation() or has_added_fields:
        return content_hash, content_hash
    return content_hash, version1.compute_content_hash(
        call.program, call.angles, call.bundles, settings
    )
