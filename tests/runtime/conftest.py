from tests.runtime.fixtures import ibm  # noqa: F401
