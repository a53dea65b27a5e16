"""Trials: function calls whose results are stored under a hash of their arguments."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import encode_keys, stored_as
from qhybrid.files.version1 import trials as version1

Result = dict[str, Any]
"""JSON values and NumPy arrays, in any nesting of lists and dicts."""


# Thread limits are process-wide, so a process runs one trial at a time.
_THREAD_LIMIT_LOCK = threading.RLock()


class Shared:
    """A read-only array argument of trials, which is hashed once and sent to each worker once.

    Args:
        array: Numbers or strings. They are copied.
    """

    def __init__(self, array: ArrayLike) -> None:
        self.array = np.array(array, order="C")
        if self.array.dtype.hasobject:
            raise ValueError(f"array must hold numbers or strings, got dtype {self.array.dtype}")
        self.array.flags.writeable = False
        self.digest = compute_fingerprint(self.array)

    @cached_property
    def released_digest(self) -> str:
        """The array's digest in format version 1 (release 0.1.0)."""
        return version1.compute_array_digest(self.array)


class TrialOutcome(NamedTuple):
    """The return value and the CPU time of a trial."""

    result: Result
    cpu_seconds: float


class TrialCall(NamedTuple):
    """A trial without its arrays, which are transferred separately."""

    function: Callable[..., Result]
    settings: dict[str, Any]


def named[F: Callable[..., Result]](name: str, keys: str = "") -> Callable[[F], F]:
    """Return a decorator that keeps a trial's keys when its function is moved or renamed.

    Args:
        name: A unique name. An undecorated function is named `module.function`, so pass that
            to keep its stored results.
        keys: The stored names of its parameters, in order and separated by spaces. List the old
            names before you rename a parameter.
    """

    def set_trial_name(function: F) -> F:
        function.trial_name = name  # type: ignore[attr-defined]
        return stored_as(name, keys)(function)

    return set_trial_name


@dataclass(frozen=True, eq=False)
class Trial:
    """The call `function(**arguments)`, whose result must depend on its arguments only.

    Attributes:
        function: A top-level function of a module that workers can import.
        arguments: JSON values, pydantic models, and `Shared` or NumPy arrays. The function receives
            each array as a read-only `ndarray`. Arrays cannot be nested in other values.
        cost: The estimated seconds on one core. Expensive trials start first, and the estimate of
            the remaining time is weighted by it.
        version: Increment it when the function's results change, to invalidate stored ones.
        keyed_by: Settings that are hashed into the key with the arguments, replacing those of the
            same name. For example, a file's content can replace its path.
    """

    function: Callable[..., Result]
    arguments: Mapping[str, Any]
    cost: float = 1.0
    version: int = 1
    keyed_by: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "<" in getattr(self.function, "__qualname__", "<"):
            raise ValueError(
                f"function must be a top-level function of a module, got {self.function!r}"
            )
        shared_arguments = {
            name: Shared(value) if isinstance(value, np.ndarray) else value
            for name, value in self.arguments.items()
        }
        object.__setattr__(self, "arguments", shared_arguments)

    @property
    def name(self) -> str:
        """The name set by `named`, or else the function's module and qualified name."""
        qualified_name = f"{self.function.__module__}.{self.function.__qualname__}"
        return getattr(self.function, "trial_name", qualified_name)

    @property
    def data(self) -> dict[str, Shared]:
        """The array arguments, by name."""
        return {name: value for name, value in self.arguments.items() if isinstance(value, Shared)}

    @property
    def call(self) -> TrialCall:
        """The function with its non-array arguments."""
        settings = {
            name: value for name, value in self.arguments.items() if not isinstance(value, Shared)
        }
        return TrialCall(self.function, settings)

    @cached_property
    def record(self) -> dict[str, Any]:
        """Everything that determines the result, as JSON values, including defaults."""
        return json.loads(json.dumps(self._build_key_content(), default=_to_json_value))

    @cached_property
    def key(self) -> str:
        """The fingerprint under which the result is stored. It omits fields at their default."""
        return compute_fingerprint(self._build_key_content())

    @property
    def released_key(self) -> str:
        """The key of the result in format version 1 (release 0.1.0)."""
        data = {name: shared.released_digest for name, shared in self.data.items()}
        settings, data = (
            encode_keys(self.function, values) for values in (self.call.settings, data)
        )
        return version1.compute_digest(
            self._build_key_content() | {"settings": settings, "data": data}
        )

    def _build_key_content(self) -> dict[str, Any]:
        digests = {name: shared.digest for name, shared in self.data.items()}
        return {
            "function": self.name,
            "version": self.version,
            "settings": encode_keys(self.function, {**self.call.settings, **self.keyed_by}),
            "data": encode_keys(self.function, digests),
        }


def derive_seed(*parts: Any) -> int:
    """Derive a 32-bit seed that is the same in every release and independent of other trials.

    Args:
        *parts: The JSON values or pydantic models that determine the seed.
    """
    return int(version1.compute_digest(parts)[:8], 16)


def execute_call(call: TrialCall, arrays: Mapping[str, np.ndarray]) -> TrialOutcome:
    """Execute `call` in this process, with `arrays` as additional read-only arguments."""
    views = {name: np.asarray(array).view() for name, array in arrays.items()}
    for view in views.values():
        view.flags.writeable = False
    with _limit_to_one_thread():
        start = time.thread_time()
        return TrialOutcome(call.function(**call.settings, **views), time.thread_time() - start)


@contextmanager
def _limit_to_one_thread() -> Iterator[None]:
    """Use one thread, since rounding depends on the thread count and training amplifies it."""
    import scipy.linalg  # noqa: F401 (its BLAS must be loaded for the limit to reach it)
    import torch
    from threadpoolctl import threadpool_limits

    with _THREAD_LIMIT_LOCK:
        previous_thread_count = torch.get_num_threads()
        try:
            with threadpool_limits(1):
                torch.set_num_threads(1)
                yield
        finally:
            torch.set_num_threads(previous_thread_count)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    raise ValueError(
        f"a trial's settings must be JSON values or pydantic models, got {type(value).__name__}; "
        "pass each array as a separate argument"
    )
