"""Settings that point IBM's client at the fake service, and a guard against other addresses."""

import os
import socket

from qiskit_ibm_runtime import QiskitRuntimeService

TOKEN = "a-secret-that-must-stay-out-of-every-file"
INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/0:first::"
SECOND_INSTANCE = INSTANCE.replace("first", "second")


def create_environment(url):
    return {
        "IAM_URL": url,
        "GLOBAL_SEARCH_URL": url,
        "GLOBAL_CATALOG_URL": f"{url}/catalog",
        "IBM_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "QISKIT_IBM_TOKEN": TOKEN,
        "QISKIT_IBM_URL": url,
        "QISKIT_IBM_INSTANCE": INSTANCE,
        "QISKIT_IBM_CHANNEL": "ibm_quantum_platform",
        # Otherwise the client inspects the whole call stack for each request.
        "USAGE_DATA_OPT_OUT": "True",
    }


def create_service(instance=None):
    """Create the real client, signed in through Qiskit's environment variables."""
    url = os.environ["QISKIT_IBM_URL"]
    return QiskitRuntimeService(instance=instance, url_resolver=lambda *_: f"{url}/api/v1")


def create_guarded_resolver(url, unexpected_addresses):
    """Create a `socket.getaddrinfo` that resolves `url`, and records and rejects all else."""
    resolve = socket.getaddrinfo

    def resolve_guarded(host, port, *arguments, **options):
        if f"http://{host}:{port}" != url:
            unexpected_addresses.append((host, port))
            raise AssertionError(f"the test tried to reach {host}:{port}")
        return resolve(host, port, *arguments, **options)

    return resolve_guarded
