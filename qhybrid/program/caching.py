"""Memoization for the lifetime of an immutable object, such as a QNN or a Program."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast
from weakref import WeakKeyDictionary


def cache_weakly[F: Callable[..., Any]](function: F) -> F:
    """Cache `function` by its positional arguments until the first is garbage collected.

    A result must hold no strong reference to the first argument, or neither is ever collected.
    """
    caches: WeakKeyDictionary[Any, dict[tuple, Any]] = WeakKeyDictionary()

    @wraps(function)
    def call_cached(owner: Any, *arguments: Any) -> Any:
        try:
            return caches[owner][arguments]
        except KeyError:
            pass
        result = function(owner, *arguments)
        caches.setdefault(owner, {})[arguments] = result
        return result

    return cast(F, call_cached)
