"""How a checkpoint of release 0.2.0 identified a loss: by parts of its bytecode.

One hash covers the loss, the model and the data, so these parts must be rebuilt to check any of
them. They differ between Python versions. Checkpoints of later releases do not use this module.
"""

import dis
import inspect
from collections.abc import Iterator
from functools import partial
from types import CodeType
from typing import Any

import torch
from torch import nn

from qhybrid.models.fingerprinting import serialize_model_identity

_PYTHON_VERSIONS = ((3, 11), (3, 12), (3, 14))
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")


def list_version2_identities(loss: Any) -> list[Any]:
    """Return the fingerprint part of `loss` for each distinct Python bytecode version."""
    return [_describe_loss(loss, python_version) for python_version in _PYTHON_VERSIONS]


def _describe_loss(loss: Any, python_version: tuple[int, int]) -> Any:
    if isinstance(loss, partial):
        bound = {key: _describe_value(value) for key, value in loss.keywords.items()}
        return (
            _describe_loss(loss.func, python_version),
            list(map(_describe_value, loss.args)),
            bound,
        )
    if not inspect.isfunction(loss):
        return _describe_value(loss)
    code, closure = loss.__code__, inspect.getclosurevars(loss)
    instructions = list(_read_instructions(code, inlines_comprehensions=python_version >= (3, 12)))
    names = list(dict.fromkeys(op.argval for op in instructions if op.opcode in dis.hasname))
    operators = [op.argrepr for op in instructions if op.opname == "BINARY_OP"]
    constants, global_values = list(code.co_consts), closure.globals
    if python_version < (3, 14):
        # Subscripts were no operators, and small integers and slice bounds were constants.
        operators = [operator for operator in operators if operator != "[]"]
        loaded = _list_loaded_constants(instructions)
        constants = list(
            {repr(n): n for constant in loaded for n in _unfold_slices(constant)}.values()
        )
        global_values = {name: loss.__globals__[name] for name in names if name in loss.__globals__}
    numbers = [constant for constant in constants if isinstance(constant, int | float)]
    variables = {**global_values, **closure.nonlocals, **(loss.__kwdefaults__ or {})}
    values = [*variables.values(), *(loss.__defaults__ or ())]
    return loss.__name__, names, operators, numbers, list(map(_describe_value, values))


def _read_instructions(
    code: CodeType, *, inlines_comprehensions: bool
) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code`. Before Python 3.12, comprehensions were not inlined."""
    is_comprehension, end = False, 0
    for instruction in dis.get_instructions(code):
        if instruction.offset < end:
            continue
        is_comprehension |= instruction.opname == "LOAD_FAST_AND_CLEAR"
        if is_comprehension and instruction.opname == "FOR_ITER" and not inlines_comprehensions:
            is_comprehension, end = False, instruction.argval
        yield instruction


def _list_loaded_constants(instructions: list[dis.Instruction]) -> Iterator[Any]:
    """Yield the loaded constants, except those of `a, b = 1, 2`, which was once a single tuple."""
    pending: list[Any] = []
    for instruction in instructions:
        if instruction.opname in _CONSTANT_LOADS:
            pending.append(instruction.argval)
            continue
        if len(pending) == 1 or not instruction.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            yield from pending
        pending = []


def _unfold_slices(constant: Any) -> list[Any]:
    if isinstance(constant, slice):
        return [constant.start, constant.stop, constant.step]
    if isinstance(constant, tuple) and any(isinstance(item, slice) for item in constant):
        return [bound for item in constant for bound in _unfold_slices(item)]
    return [constant]


def _describe_value(value: Any) -> Any:
    if isinstance(value, nn.Module):
        return serialize_model_identity(value)
    if isinstance(value, torch.Tensor) and not value.requires_grad:
        return value.double().numpy(force=True)
    return value if isinstance(value, bool | int | float | str) else type(value).__name__
