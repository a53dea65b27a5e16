"""The registry of library circuits by name, with validated options."""

import inspect
from collections.abc import Callable, Collection
from functools import cache, wraps
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from qhybrid.program.qnn import QNN
from qhybrid.spec import suggest

Qubits = Annotated[int, Field(ge=1, le=256)]
Layers = Annotated[int, Field(ge=1, le=1000)]
Inputs = Annotated[int, Field(ge=1, le=10_000)]
Seed = Annotated[int, Field(ge=0)]

_BUILDERS: dict[str, Callable[..., QNN]] = {}


def validate_arguments[**Options, Result](
    function: Callable[Options, Result],
) -> Callable[Options, Result]:
    """Validate the arguments of `function` against its annotations, converting text such as "3"."""
    signature = inspect.signature(function)

    @cache
    def get_adapter(option: str) -> TypeAdapter:
        return TypeAdapter(signature.parameters[option].annotation)

    @wraps(function)
    def call_validated(*args: Options.args, **kwargs: Options.kwargs) -> Result:
        for option in kwargs:
            _check_name(option, signature.parameters, f"option of {function.__name__}")
        bound = signature.bind(*args, **kwargs)
        for option, value in bound.arguments.items():
            try:
                bound.arguments[option] = get_adapter(option).validate_python(value)
            except ValidationError as error:
                expected = " or ".join(
                    item["msg"].removeprefix("Input ") for item in error.errors()
                )
                raise ValueError(
                    f"{function.__name__}: {option} {expected}, got {value!r}"
                ) from None
        return function(*bound.args, **bound.kwargs)

    return call_validated


def builder[**Options](function: Callable[Options, QNN]) -> Callable[Options, QNN]:
    """Register `function` as a library circuit, and validate its options."""
    _BUILDERS[function.__name__] = validated = validate_arguments(function)
    return validated


def names() -> list[str]:
    """Return the names of the library's circuits."""
    return sorted(_BUILDERS)


def build(name: str, /, **options: Any) -> QNN:
    """Build the library circuit `name`. Options are plain JSON values.

    Args:
        name: One of `names()`.
        **options: The builder's arguments, as `default_options` lists them.
    """
    return _get_builder(name)(**options)


def default_options(name: str) -> dict[str, Any]:
    """Return each option of a library circuit with its default.

    Args:
        name: One of `names()`.
    """
    parameters = inspect.signature(_get_builder(name)).parameters
    return {option: parameter.default for option, parameter in parameters.items()}


def summary(name: str) -> str:
    """Return the one-line description of a library circuit.

    Args:
        name: One of `names()`.
    """
    return (inspect.getdoc(_get_builder(name)) or "").partition("\n")[0]


def _get_builder(name: str) -> Callable[..., QNN]:
    key = name.lower().replace("-", "_")
    _check_name(key, names(), "circuit")
    return _BUILDERS[key]


def _check_name(name: str, valid_names: Collection[str], kind: str) -> None:
    if name not in valid_names:
        hint = suggest(name, valid_names)
        raise ValueError(f"unknown {kind}: {name!r}. {hint[0].upper()}{hint[1:]}")
