"""The request keys of a version-1 journal."""

import hashlib
from typing import Any

import numpy as np


def compute_content_hash(
    program: Any,
    angles: np.ndarray,
    bundles: np.ndarray | None,
    settings: tuple[str, int, bool, int, int | None, str],
) -> str:
    """Return the hash that equal requests share.

    Args:
        program: Has `gates` and `observables`, as a `Program` does.
        angles: Contiguous float64, `(rows, slots)`.
        bundles: Contiguous int64, `(rows,)`.
        settings: The device's name, the shots, `pack`, `gap`, a device model's seed, and the stage.
    """
    gates = [
        (g.name, g.qubits, g.slot, g.operation and np.array(g.operation.params, complex).tobytes())
        for g in program.gates
    ]
    observables = [(o.paulis.to_labels(), o.coeffs.tobytes()) for o in program.observables]
    return _hash_parts(settings, gates, observables, angles.shape, angles, bundles)


def compute_request_hash(content_hash: str, repeat_count: int) -> str:
    """Return the key of a request that follows `repeat_count` others with the same content."""
    return _hash_parts(content_hash, repeat_count)


def _hash_parts(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        digest.update(hashlib.sha256(data).digest())
    return digest.hexdigest()
