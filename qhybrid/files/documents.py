"""JSON documents with external NumPy arrays, each referenced as `{"$array": name}`."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

_ARRAY_KEY = "$array"


def split_arrays(content: Any, name_template: str) -> tuple[str, dict[str, np.ndarray]]:
    """Return the JSON text of `content`, and its arrays, named by `name_template.format(index)`."""
    arrays: dict[str, np.ndarray] = {}

    def extract_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise TypeError(
                f"only JSON values and NumPy arrays of numbers or strings can be stored, "
                f"got {type(value).__name__}"
            )
        arrays[name := name_template.format(len(arrays))] = value
        return {_ARRAY_KEY: name}

    return json.dumps(content, default=extract_array), arrays


def join_arrays(text: bytes, load_array: Callable[[str], np.ndarray]) -> Any:
    """Invert `split_arrays`. `load_array` returns the array for a name."""
    return json.loads(
        text,
        object_hook=lambda item: (
            load_array(item[_ARRAY_KEY]) if item.keys() == {_ARRAY_KEY} else item
        ),
    )
