"""Retries of service calls, with exponential backoff."""

import logging
import re
import time
from collections.abc import Callable, Iterator

from qiskit.exceptions import QiskitError
from qiskit_ibm_runtime.exceptions import (
    IBMInputValueError,
    RuntimeInvalidStateError,
    RuntimeJobNotFound,
)

from qhybrid.devices.catalog import translate_service_errors
from qhybrid.runtime.cost import Limits

log = logging.getLogger(__name__)

_MAX_RETRIES = 9


def iterate_backoff_delays(limits: Limits) -> Iterator[float]:
    """Yield the exponential backoff delays in seconds, by default about four minutes in total."""
    return (limits.pause_seconds * 2**attempt for attempt in range(_MAX_RETRIES))


def is_retryable(error: QiskitError) -> bool:
    """Return whether `error` is transient. The client gives the HTTP status only in its message."""
    if isinstance(error, IBMInputValueError | RuntimeInvalidStateError | RuntimeJobNotFound):
        return False
    status = re.search(r"\b(4\d\d) Client Error", error.message)
    return status is None or status[1] == "429"


def call_with_retry[T](operation: Callable[[], T], limits: Limits, error_context: str) -> T:
    """Call the idempotent `operation`, retrying transient errors with exponential backoff."""
    with translate_service_errors(error_context):
        for delay in iterate_backoff_delays(limits):
            try:
                return operation()
            except QiskitError as error:
                if not is_retryable(error):
                    raise
                log.info("%s; trying again in %g s", error_context, delay)
                time.sleep(delay)
        return operation()
