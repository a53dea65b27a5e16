"""The capabilities of backends that declare them, and of subclasses that do not."""

import pickle

import cloudpickle
import pytest
import torch

import qhybrid as qh
from qhybrid.program.capabilities import RequestPolicy


class HalvedValuesMixin:
    def run(self, program, angles, *, bundles=None):
        return super().run(program, angles) / 2


class HalvedJacobianMixin:
    def jacobian(self, program, angles):
        return super().jacobian(program, angles) / 2


class HalvedEngine(HalvedValuesMixin, qh.Engine):
    pass


class DifferentiableEngine(HalvedJacobianMixin, HalvedEngine):
    pass


class QuarteredEngine(DifferentiableEngine):
    def run(self, program, angles, *, bundles=None):
        return super().run(program, angles) / 2


class Wrapper(qh.Backend):
    def __init__(self, backend):
        self.backend = backend

    def run(self, program, angles, *, bundles=None):
        return self.backend.run(program, angles, bundles=bundles)


class DeclaringWrapper(Wrapper):
    def get_capabilities(self):
        return self.backend.get_capabilities()


class Version2Wrapper(Wrapper):
    def groups_shifts(self):
        return self.backend.groups_shifts()


class ExactStateWrapper(Wrapper):
    def holds_states(self):
        return True


class PricedWrapper(Wrapper):
    def estimate(self, program, angles, *, bundles=None):
        return self.backend.estimate(program, angles, bundles=bundles)


class UngroupedBackend(qh.Backend):
    """Declares the request policy of a Runtime whose journal has version 2."""

    row_count = 0

    def groups_shifts(self):
        return False

    def get_capabilities(self):
        return qh.Capabilities(request_policy=RequestPolicy(self.groups_shifts))

    def run(self, program, angles, *, bundles=None):
        self.row_count += len(angles)
        return qh.Engine().run(program, angles)


def compute_gradient(backend, gradient=None):
    qnn = qh.circuits.bel(3, 1, entangle=False)
    layer = qh.QuantumLayer(qnn, seed=0, backend=backend, gradient=gradient).double()
    layer(torch.ones(1, 3, dtype=torch.float64)).sum().backward()
    return layer.weight.grad


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        (Wrapper(qh.Engine()), qh.Capabilities()),
        (ExactStateWrapper(qh.Engine()), qh.Capabilities(has_exact_states=True)),
        (PricedWrapper(qh.Engine()), qh.Capabilities(has_cost_estimate=True)),
        (HalvedEngine(), qh.Capabilities()),
        (DifferentiableEngine(), qh.Capabilities(has_jacobian=True)),
        (QuarteredEngine(), qh.Capabilities()),
        (DeclaringWrapper(qh.Engine()), qh.Engine().get_capabilities()),
    ],
)
def test_capabilities_follow_declaration_or_defined_methods(backend, expected):
    assert backend.get_capabilities() == expected
    assert pickle.loads(pickle.dumps(backend)).get_capabilities() == expected


def test_capabilities_survive_pickling_of_class_by_value():
    class LocalEngine(qh.Engine):
        def run(self, program, angles, *, bundles=None):
            return angles

    assert pickle.loads(cloudpickle.dumps(LocalEngine())).get_capabilities() == qh.Capabilities()


@pytest.mark.parametrize(
    ("backend", "factor"),
    [(HalvedEngine(), 0.5), (DifferentiableEngine(), 0.5), (QuarteredEngine(), 0.25)],
)
def test_default_gradient_matches_overridden_run(backend, factor):
    torch.testing.assert_close(compute_gradient(backend), factor * compute_gradient(qh.Engine()))


def test_adjoint_rejects_invalidated_jacobian():
    with pytest.raises(ValueError, match="HalvedEngine"):
        compute_gradient(HalvedEngine(), qh.Adjoint())


@pytest.mark.parametrize(
    ("wrapper_class", "shifted_row_count"),
    [(Wrapper, 2), (DeclaringWrapper, 6), (Version2Wrapper, 6)],
)
def test_wrapper_forwards_request_policy(wrapper_class, shifted_row_count):
    backend = UngroupedBackend()
    compute_gradient(wrapper_class(backend))
    assert backend.row_count == 1 + shifted_row_count


def test_estimate_cost_rejects_backend_without_estimate():
    layer = qh.QuantumLayer(qh.circuits.bel(2, 1))
    with pytest.raises(TypeError, match="runtime must be"):
        qh.estimate_cost(layer, torch.ones(1, 2), Wrapper(qh.Engine()))
