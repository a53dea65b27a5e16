"""Settings that users write in TOML files, with errors that name the key."""

import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails


class Spec(BaseModel):
    """An immutable table of settings. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def locate(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the directory of the settings file.

    Args:
        path: An absolute or relative path, which may begin with `~`.
        info: Pydantic's validation info, whose context holds that directory.
    """
    return ((info.context or {}).get("folder", Path()) / path.expanduser()).absolute()


SpecPath = Annotated[Path, AfterValidator(locate)]


def read_spec[S: Spec](path: str | Path, spec_type: type[S]) -> S:
    """Read and validate a TOML settings file.

    Args:
        path: The file. Paths in it are relative to its directory.
        spec_type: The `Spec` subclass to return.
    """
    path = Path(path)
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if not settings:
            raise ValueError("the file holds no settings")
        return make_spec(settings, spec_type, folder=path.parent)
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text, which TOML requires") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def make_spec[S: Spec](
    settings: Mapping[str, Any], spec_type: type[S], *, folder: Path = Path()
) -> S:
    """Validate `settings`, and report all errors in one line.

    Args:
        settings: Nested tables, as in a TOML file.
        spec_type: The `Spec` subclass to return.
        folder: The directory that paths in `settings` are relative to.
    """
    try:
        return spec_type.model_validate(settings, context={"folder": folder})
    except ValidationError as error:
        raise ValueError("; ".join(_format_error(e, spec_type) for e in error.errors())) from error


def override[S: Spec](spec: S, changes: Mapping[str, Any]) -> S:
    """Return a copy of `spec` with `changes` applied.

    Args:
        spec: The settings to copy.
        changes: New values by dotted key, such as `{"training.epochs": 5}`.
    """
    settings = _get_explicit_settings(spec)
    for key, value in changes.items():
        *tables, name = key.split(".")
        table = settings
        for table_name in tables:
            table = table.setdefault(table_name, {})
            if not isinstance(table, dict):
                raise ValueError(f"cannot set {key}: {table_name} is not a table")
        table[name] = value
    return make_spec(settings, type(spec))


def _get_explicit_settings(value: Any) -> Any:
    """Return the settings that were set, including those that `model_dump` excludes."""
    if isinstance(value, Spec):
        value = {name: getattr(value, name) for name in value.model_fields_set}
    return (
        {key: _get_explicit_settings(item) for key, item in value.items()}
        if isinstance(value, dict)
        else value
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the end of an error message: the closest valid name, or else a list of valid names.

    Args:
        name: The unknown name.
        known: The valid names.
    """
    by_casefold = {choice.casefold(): choice for choice in known}
    if matches := get_close_matches(name.casefold(), by_casefold, n=1):
        return f"did you mean {by_casefold[matches[0]]!r}?"
    names = list(by_casefold.values())
    return f"choose from {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}"


def _format_error(error: ErrorDetails, spec_type: type[Spec]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        table, _, name = key.rpartition(".")
        keys = [dotted_key.rpartition(".") for dotted_key in _list_keys(spec_type)]
        if other_tables := [f"[{parent}]" for parent, _, leaf in keys if leaf == name and parent]:
            return f"unknown key {key!r}: {name!r} belongs under {' or '.join(other_tables)}"
        siblings = [leaf for parent, _, leaf in keys if parent == table]
        return f"unknown key {key!r}: {suggest(name, siblings)}"
    if error["type"] == "missing":
        return f"{key} is required"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}".removeprefix(": ")
    return f"{key}: {error['msg']}, got {error['input']!r}"


def _list_keys(spec_type: type[Spec]) -> list[str]:
    """Return every dotted key of `spec_type` and of its nested tables."""
    keys = []
    for name, field in spec_type.model_fields.items():
        keys.append(name)
        for annotation in (field.annotation, *get_args(field.annotation)):
            if isinstance(annotation, type) and issubclass(annotation, Spec):
                keys += [f"{name}.{key}" for key in _list_keys(annotation)]
    return keys
