"""The settings that give the behavior of release 0.2.0, which wrote version 2 of each format."""

from pydantic import BaseModel

SETTINGS: dict[str, dict[str, object]] = {
    "data": {"rules_version": 2},
    "model": {},
    "training": {"penalty_search": False},
}
"""For each table of a spec, the values that replace later defaults when a stored run resumes.

Add a key here whenever a default changes. Each value must be the one that 0.2.0 applied.
"""

NOTE = (
    "Release 0.2.0 began this run, so its columns, split and defaults are kept. "
    "A run in a new directory gets the current ones."
)


def apply_table_defaults[T: BaseModel](table: T, name: str) -> T:
    """Return a copy of `table` with `SETTINGS[name]` for the keys that the user did not set."""
    unset = SETTINGS[name].keys() - table.model_fields_set
    return table.model_copy(update={key: SETTINGS[name][key] for key in unset})


def apply_defaults[S: BaseModel](spec: S) -> S:
    """Return a copy of `spec` with `apply_table_defaults` applied to each of its tables."""
    tables = {name: table for name, table in spec if SETTINGS.get(name)}
    return spec.model_copy(update={n: apply_table_defaults(t, n) for n, t in tables.items()})
