"""Fingerprints, which determine whether a stored result belongs to the current run."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from qhybrid.files.stored_names import get_added_fields, get_stored_keys


def compute_fingerprint(*parts: Any) -> str:
    """Return the SHA-256 of `parts`, which is the same on every machine.

    A part is a JSON value, an array, bytes, a pydantic model, an object with a method
    `identity()` that returns such a part, or any nesting of those. A model's fields are included
    only if they differ from their defaults, so that a new setting invalidates no stored result.
    The same holds for the fields of a named tuple that its `stored_as` does not list.
    """
    return hashlib.sha256(
        json.dumps(to_fingerprint_json(parts), sort_keys=True).encode()
    ).hexdigest()


def to_fingerprint_json(value: Any) -> Any:
    """Convert a fingerprint part to JSON values. Arrays and bytes become their digests."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple) and (keys := get_stored_keys(value)):
        added = get_added_fields(value)
        return to_fingerprint_json([*value[: len(keys)], *([added] if added else [])])
    if isinstance(value, list | tuple):
        return [to_fingerprint_json(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): to_fingerprint_json(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        return to_fingerprint_json(value.item())
    if isinstance(value, bytes):
        return {"$bytes": hashlib.sha256(value).hexdigest()}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        content = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        return {"$values": [value.dtype.str, value.shape, hashlib.sha256(content).hexdigest()]}
    if hasattr(value, "identity"):
        return to_fingerprint_json(value.identity())
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    raise TypeError(f"a {type(value).__name__} has no fingerprint")
