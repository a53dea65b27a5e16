"""Device lookup by name, and access to the IBM account that provides real devices."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import cache, partial

from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from qiskit.providers.exceptions import QiskitBackendNotFoundError
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService, fake_provider
from qiskit_ibm_runtime.accounts import AccountNotFoundError
from qiskit_ibm_runtime.api.client import RuntimeClient
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2


def get_device(device: str | BackendV2, service: QiskitRuntimeService | None = None) -> BackendV2:
    """Look up a device by name.

    Args:
        device: A model such as `"fake_fez"`, a real device such as `"ibm_fez"`, or `"least_busy"`,
            the one with the shortest queue among the cheapest. A `BackendV2` is returned unchanged.
        service: The provider of real devices. Default: Qiskit's saved account or its variables.
    """
    if isinstance(device, BackendV2):
        return device
    if not isinstance(device, str):
        raise TypeError(f"device must be a name or a BackendV2, got {type(device).__name__}")
    if not is_real_device(device):
        return _create_fake_backend(device)
    service = connect_service() if service is None else service
    with translate_service_errors(f"cannot load {device}"):
        try:
            return _find_least_busy(service) if device == "least_busy" else service.backend(device)
        except QiskitBackendNotFoundError:
            names = ", ".join(backend.name for backend in service.backends()) or "none"
            raise ValueError(
                f"no device {device!r} is available; your account has {names}"
            ) from None


def _find_least_busy(service: QiskitRuntimeService) -> IBMBackend:
    # The repetition delay determines the cost. On a Nighthawk it is 16 times that of a Heron.
    def get_rep_delay(device: IBMBackend) -> float:
        return getattr(device, "default_rep_delay", None) or math.inf

    def is_as_cheap(delay: float, device: IBMBackend) -> bool:
        return get_rep_delay(device) <= 1.25 * delay

    for delay in sorted(set(map(get_rep_delay, service.backends()))):
        with suppress(QiskitBackendNotFoundError):
            return service.least_busy(filters=partial(is_as_cheap, delay))
    raise QiskitBackendNotFoundError("no device is online")


def is_real_device(device: str | BackendV2) -> bool:
    """Return whether jobs on `device` use quota."""
    if isinstance(device, str):
        return device == "least_busy" or device.startswith("ibm_")
    return isinstance(device, IBMBackend)


def get_fake_backend_classes() -> dict[str, type[FakeBackendV2]]:
    """Return the device models of qiskit-ibm-runtime, by name."""
    members = vars(fake_provider).values()
    return {
        member.backend_name: member for member in members if getattr(member, "backend_name", None)
    }


@cache
def _create_fake_backend(name: str) -> FakeBackendV2:
    classes = get_fake_backend_classes()
    if name not in classes:
        normalized_name = f"fake_{name.lower().removeprefix('fake')}"
        suggestions = get_close_matches(normalized_name, classes, n=1, cutoff=0.8)
        raise ValueError(
            f"unknown device {name!r}: expected a model such as "
            f"{suggestions[0] if suggestions else 'fake_fez'}, "
            "a real device such as ibm_fez, or least_busy"
        )
    return classes[name]()


def connect_service(instance: str | None = None) -> QiskitRuntimeService:
    """Connect to IBM's service with Qiskit's saved account or its environment variables."""
    with translate_service_errors("cannot sign in to IBM Quantum"):
        try:
            return QiskitRuntimeService(instance=instance)
        except AccountNotFoundError:
            raise RuntimeError(
                "no IBM Quantum account was found. Set QISKIT_IBM_TOKEN and QISKIT_IBM_INSTANCE, "
                "or call QiskitRuntimeService.save_account; fake_fez needs no account"
            ) from None


def check_instance(device: IBMBackend, expected_instance: str | None = None) -> None:
    """Raise `ValueError` unless it is unambiguous which instance is charged.

    Args:
        device: A real device.
        expected_instance: The name or CRN of the instance that the user intends to charge.
    """
    names = {instance["crn"]: instance["name"] for instance in device.service.instances()}
    device_instance = get_instance_crn(device)
    service_instance = device.service.active_account().get("instance")
    if len(names) > 1 and not service_instance:
        # The client would choose, and may choose a paid one.
        raise ValueError(
            f"your account has several instances ({', '.join(names.values())}). Name the one "
            "to charge when you sign in, with instance or QISKIT_IBM_INSTANCE"
        )
    if expected_instance not in (
        None,
        "auto",
        device_instance,
        names.get(device_instance),
    ) or service_instance not in (None, device_instance):
        requested_instance = expected_instance or device_instance
        raise ValueError(
            f"the instance {requested_instance} is to be charged, but the service is signed in to "
            f"{service_instance or device_instance} and the device comes from "
            f"{device_instance}. Take both from "
            f"QiskitRuntimeService(instance={requested_instance!r})"
        )


def get_instance_crn(device: IBMBackend) -> str:
    """Return the CRN of the instance that is charged for the jobs of `device`."""
    return device._instance


@contextmanager
def use_instance(service: QiskitRuntimeService, instance: str) -> Iterator[RuntimeClient]:
    """Route the requests of `service` to `instance`, and yield the REST client for it."""
    # The client's public methods switch instances as a side effect, and never switch back.
    previous_client = service._active_api_client
    service._get_or_create_cloud_client(instance)
    try:
        yield service._active_api_client
    finally:
        service._active_api_client = previous_client


def fetch_quota_seconds(device: IBMBackend) -> float | None:
    """Fetch the remaining QPU seconds of the instance of `device`, or None if not reported."""
    with use_instance(device.service, get_instance_crn(device)):
        usage = device.service.usage()
    if usage.get("usage_limit_reached") or usage.get("usage_remaining_ru") == 0:
        return 0.0
    return usage.get("usage_remaining_seconds")


@contextmanager
def translate_service_errors(error_context: str) -> Iterator[None]:
    """Reraise any `QiskitError` as a `RuntimeError` that starts with `error_context`."""
    try:
        yield
    except QiskitError as error:
        raise RuntimeError(f"{error_context}: {error.message}") from error
