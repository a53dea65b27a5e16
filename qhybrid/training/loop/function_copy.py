"""Deep copies of callables, so that calling the copy has no effect on the original."""

import copy
import inspect
import random
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np


def copy_with_state(value: Any, memo: dict[int, Any]) -> Any:
    """Copy `value` as `deepcopy` does, but also the variables that a function refers to."""
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(value, partial):
        keywords = {key: copy_with_state(item, memo) for key, item in value.keywords.items()}
        arguments = [copy_with_state(item, memo) for item in value.args]
        return partial(copy_with_state(value.func, memo), *arguments, **keywords)
    if inspect.isfunction(value):
        return _copy_function(value, memo)
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        # An unseeded generator has another state in each process.
        return (
            np.random.default_rng(0) if isinstance(value, np.random.Generator) else type(value)(0)
        )
    previous_ids = set(memo)
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # Modules, open files and the like are shared.
        for incomplete in memo.keys() - previous_ids - {id(memo)}:
            del memo[incomplete]
        return value


def _copy_function(function: FunctionType, memo: dict[int, Any]) -> FunctionType:
    namespace, originals = dict(function.__globals__), function.__closure__ or ()
    cells = tuple(CellType() for _ in originals)
    result = memo[id(function)] = FunctionType(function.__code__, namespace, closure=cells)
    result.__defaults__ = tuple(
        copy_with_state(default, memo) for default in function.__defaults__ or ()
    )
    keywords = function.__kwdefaults__ or {}
    result.__kwdefaults__ = {
        key: copy_with_state(default, memo) for key, default in keywords.items()
    }
    for cell, original in zip(cells, originals, strict=True):
        with suppress(ValueError):  # an unassigned variable
            cell.cell_contents = copy_with_state(original.cell_contents, memo)
    for name in _list_names(function.__code__) & namespace.keys():
        value = namespace[name]
        if not inspect.isfunction(value) or value.__globals__ is function.__globals__:
            namespace[name] = copy_with_state(value, memo)
    return result


def _list_names(code: CodeType) -> set[str]:
    nested = (
        _list_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)
    )
    return set(code.co_names).union(*nested)
