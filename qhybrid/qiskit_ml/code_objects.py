"""Functions in dill files.

dill 0.4.1 reads `co_lnotab`, which Python 3.15 removed, so it cannot save a lambda or a local
function. Registering a reducer also repairs `to_dill` of the stock classes around our networks.
"""

import pickle
from types import CodeType
from typing import Any, NoReturn

import cloudpickle
import dill
from qiskit_machine_learning import algorithms

_IS_DILL_BROKEN = not hasattr(CodeType, "co_lnotab")


def _save_code(pickler: Any, code: CodeType) -> None:
    pickler.save_reduce(pickle.loads, (cloudpickle.dumps(code),), obj=code)


if _IS_DILL_BROKEN:
    dill.register(CodeType)(_save_code)


class ModelUnpickler(dill.Unpickler):
    """Loads a dill file without the bytecode of an older Python, which would crash this one."""

    def find_class(self, module: str, name: str) -> Any:
        """Replace dill's code constructor, which only files from an older Python refer to."""
        if _IS_DILL_BROKEN and (module, name) == ("dill._dill", "_create_code"):
            return _replace_code
        return super().find_class(module, name)


def _replace_code(*fields: Any) -> CodeType:
    """Substitute a code object, given its fields as dill stores them on Python 3.11 to 3.14."""
    *_, name, qualified_name, _, _, _, free_variables, _ = fields
    parity = algorithms.VQC._get_interpret(None, 2).__code__  # type: ignore[arg-type]
    if qualified_name == parity.co_qualname:
        return parity
    return _raise_incompatible.__code__.replace(co_name=name, co_freevars=free_variables)


def _raise_incompatible(*arguments: Any, **options: Any) -> NoReturn:
    raise RuntimeError(
        "this function was saved as bytecode of an older Python and cannot run. "
        "Assign the model's callback, interpret or optimizer function again"
    )
