"""The record in which a backend declares what it supports besides `run`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


def _allow_grouped_shifts() -> bool:
    return True


def _get_no_noise() -> None:
    return None


@dataclass(frozen=True)
class RequestPolicy:
    """Internal constraints on the circuits that layers and gradient rules request.

    Attributes:
        allows_grouped_shifts: Returns False if a resumed run has paid for circuits that shift one
            rotation each. It is a function, since a `Runtime` may select its journal later.
        prices_upper_bound: Whether the backend only prices rows whose values are not yet known.
            A layer then requests every circuit that any values could need.
        get_noise_state: Returns the current `ModelState` of a simulator's noise, from which the
            gradient rules derive light cones and frequencies; or None for those of ideal gates.
    """

    allows_grouped_shifts: Callable[[], bool] = _allow_grouped_shifts
    prices_upper_bound: bool = False
    get_noise_state: Callable[[], Any] = _get_no_noise


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a backend supports besides `run`. `Backend.get_capabilities` returns it.

    Args:
        has_jacobian: Whether `jacobian` returns the derivatives of `run`. They then replace
            parameter shift as the default gradient.
        has_tensor_simulator: Whether `tensor_simulator` computes the same as `run` and `jacobian`.
        has_exact_states: Whether the values come from the exact statevector, with or without
            shots. The backend must then support `Program.start`. Otherwise an amplitude encoding
            arrives as rotations, and the layers project probabilities onto the simplex.
        has_cost_estimate: Whether runs have a cost, which `estimate` returns.
        stores_results: Whether a restarted program gets stored results if it repeats its requests.
        request_policy: Internal. A wrapper passes it on as part of the wrapped backend's record.
    """

    has_jacobian: bool = False
    has_tensor_simulator: bool = False
    has_exact_states: bool = False
    has_cost_estimate: bool = False
    stores_results: bool = False
    request_policy: RequestPolicy = field(default=RequestPolicy(), repr=False)
