"""The names under which classes and their parameters are stored, independent of Python names."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def stored_as[T](name: str, keys: str = "") -> Callable[[T], T]:
    """Decorate a class or function whose name or parameters reach files or fingerprints.

    Never change these strings. Add a new parameter after the listed ones, with a default.

    Args:
        name: The stored name. A subclass does not inherit it.
        keys: The stored keys of its first parameters or fields, in order, separated by spaces.
    """

    def declare_names(owner: Any) -> Any:
        owner._stored_name = name
        if stored := keys.split():
            parameters = list(inspect.signature(owner).parameters)
            if len(parameters) < len(stored) or set(stored) & set(parameters[len(stored) :]):
                raise TypeError(f"keys {stored} of {name} do not match parameters {parameters}")
            owner._stored_keys = dict(zip(parameters, stored, strict=False))
        return owner

    return declare_names


def get_stored_name(owner: type) -> str:
    """Return the name that `stored_as` gave the class `owner`, or else its Python name."""
    return vars(owner).get("_stored_name", owner.__name__)


def get_stored_keys(owner: Any) -> dict[str, str]:
    """Return the stored key of each parameter that `stored_as` lists for `owner`."""
    return getattr(owner, "_stored_keys", {})


def encode_keys[V](owner: Any, values: Mapping[str, V]) -> dict[str, V]:
    """Convert the keys of `values` from parameter names of `owner` to stored keys."""
    keys = get_stored_keys(owner)
    return {keys.get(name, name): value for name, value in values.items()}


def decode_keys[V](owner: Any, values: Mapping[str, V]) -> dict[str, V]:
    """Invert `encode_keys`."""
    names = {key: name for name, key in get_stored_keys(owner).items()}
    return {names.get(key, key): value for key, value in values.items()}


def encode_record(record: Any) -> dict[str, Any]:
    """Return the listed fields of a named tuple by stored key, then its `get_added_fields`."""
    listed = {key: getattr(record, name) for name, key in get_stored_keys(record).items()}
    return listed | get_added_fields(record)


def get_added_fields(record: Any) -> dict[str, Any]:
    """Return the fields of a named tuple that `stored_as` omits and that are not at the default."""
    added = record._fields[len(get_stored_keys(record)) :]
    return {n: getattr(record, n) for n in added if getattr(record, n) != record._field_defaults[n]}
