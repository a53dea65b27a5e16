"""Higher derivatives and torch.func, compared with a statevector written in plain torch."""

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from torch.autograd import forward_ad, functional
from torch.func import grad, hessian, jacfwd, jacrev, vmap

import qhybrid as qh
from qhybrid.nn import expectation
from qhybrid.program import lower
from tests.gradients.oracle import StatevectorBackend
from tests.support.random_circuits import generate_random_qnn

x, w = ParameterVector("x", 2), ParameterVector("w", 3)
circuit = QuantumCircuit(2)
circuit.ry(x[0] * w[0], 0)
circuit.ry(x[1].sin() + w[1] * w[1], 1)
circuit.cry(w[2] + x[0], 0, 1)
circuit.ry(w[1], 0)
PROGRAM = lower(qh.QNN(circuit, x, w, ["IX", "ZZ"]))
ROWS = torch.tensor([[0.3, -0.7], [0.9, 0.1], [-0.2, 0.5]], dtype=torch.float64)
WEIGHTS = torch.tensor([1.1, -0.4, 2.0], dtype=torch.float64)


def compute_reference_values(rows, weights):
    """Simulate with real amplitudes, named by the bit of qubit 1 and then that of qubit 0."""

    def apply_ry(angle, zero, one):
        cos, sin = (angle / 2).cos(), (angle / 2).sin()
        return cos * zero - sin * one, sin * zero + cos * one

    first, second = rows.unbind(-1)
    low, high = apply_ry(first * weights[0], 1, 0), apply_ry(second.sin() + weights[1] ** 2, 1, 0)
    a01, a11 = apply_ry(weights[2] + first, high[0] * low[1], high[1] * low[1])
    a00, a01 = apply_ry(weights[1], high[0] * low[0], a01)
    a10, a11 = apply_ry(weights[1], high[1] * low[0], a11)
    return torch.stack([2 * (a00 * a01 + a10 * a11), a00**2 - a01**2 - a10**2 + a11**2], -1)


def create_loss(f):
    return lambda rows, weights: f(rows, weights).exp().sum()


def differentiate_repeatedly(f, order):
    """Return the weight gradient of a loss on input derivatives, as in a physics-informed net."""
    rows, weights = ROWS.clone().requires_grad_(), WEIGHTS.clone().requires_grad_()
    values = f(f(rows, weights), weights)
    for _ in range(order):
        (values,) = torch.autograd.grad(values.square().sum(), rows, create_graph=True)
    return torch.autograd.grad(values.square().sum(), weights)


def compute_forward_tangent(f):
    with torch.no_grad(), forward_ad.dual_level():
        return forward_ad.unpack_dual(f(ROWS, forward_ad.make_dual(WEIGHTS, WEIGHTS.cos())))[1]


def run_batched_backward(f):
    weights = WEIGHTS.clone().requires_grad_()
    values = f(ROWS[0], weights)
    compute_vjp = vmap(
        lambda grad_output: torch.autograd.grad(values, weights, grad_output, retain_graph=True)
    )
    return compute_vjp(ROWS)


ARGNUMS = (0, 1)
POINT = (ROWS, WEIGHTS)
WEIGHT_SETS = torch.stack([WEIGHTS, WEIGHTS.cos()])
DERIVATIVES = {
    "double backward": lambda f: differentiate_repeatedly(f, 1),
    "triple backward": lambda f: differentiate_repeatedly(f, 2),
    "hessian by rows": lambda f: functional.hessian(create_loss(f), POINT),
    "vectorized hessian": lambda f: functional.hessian(create_loss(f), POINT, vectorize=True),
    "vectorized jacobian": lambda f: functional.jacobian(f, POINT, vectorize=True),
    "hvp": lambda f: functional.hvp(create_loss(f), POINT, POINT),
    "dual numbers": compute_forward_tangent,
    "mapped backward": run_batched_backward,
    "grad": lambda f: grad(create_loss(f), ARGNUMS)(*POINT),
    "jacrev": lambda f: jacrev(f, ARGNUMS)(*POINT),
    "hessian": lambda f: hessian(create_loss(f), ARGNUMS)(*POINT),
    "jacfwd twice": lambda f: jacfwd(jacfwd(f), 1)(*POINT),
    "jacrev of jacfwd": lambda f: jacrev(jacfwd(f), 1)(*POINT),
    "jacrev twice": lambda f: jacrev(jacrev(f), 1)(*POINT),
    "grad of each row": lambda f: vmap(grad(create_loss(f), 1), (0, None))(*POINT),
    "hessian of each set": lambda f: vmap(hessian(create_loss(f), 1), (None, 0))(ROWS, WEIGHT_SETS),
    "nested vmap": lambda f: vmap(vmap(grad(create_loss(f)), (0, None)), (None, 0))(
        ROWS, WEIGHT_SETS
    ),
    "grad of vmap": lambda f: grad(create_loss(vmap(f, (None, 0))), ARGNUMS)(ROWS, WEIGHT_SETS),
    "hessian of vmap": lambda f: hessian(create_loss(vmap(f, (0, None))), 1)(*POINT),
    "vmap of something else": lambda f: vmap(lambda scale: scale * f(*POINT))(WEIGHTS),
    "no rows": lambda f: grad(create_loss(f), 1)(ROWS[:0], WEIGHTS),
}


@pytest.mark.parametrize("gradient", [None, qh.ParameterShift()])
@pytest.mark.parametrize("name", DERIVATIVES)
def test_derivatives_equal_those_of_plain_torch(name, gradient):
    actual = DERIVATIVES[name](lambda *point: expectation(PROGRAM, *point, None, gradient))
    torch.testing.assert_close(
        actual, DERIVATIVES[name](compute_reference_values), atol=1e-10, rtol=1e-10
    )


@pytest.mark.parametrize("seed", range(3))
def test_second_derivatives_of_groups_match_finite_differences(seed):
    program, generator = (
        lower(generate_random_qnn(seed, 3, 10)),
        torch.Generator().manual_seed(seed),
    )
    point = [
        (0.9 * torch.rand(shape, generator=generator).double()).requires_grad_()
        for shape in [(1, 2, 3), (2, 5)]
    ]
    assert torch.autograd.gradgradcheck(lambda *p: expectation(program, *p), point, fast_mode=True)


def compute_squared_derivative(backend=None):
    x, w, circuit = Parameter("x"), ParameterVector("w", 2), QuantumCircuit(1)
    for angle in (x, *w):
        circuit.ry(angle, 0)
    layer = qh.QuantumLayer(qh.QNN(circuit, [x], w), [0.3, 0], backend=backend)
    inputs = torch.tensor([0.2], requires_grad=True)
    (derivative,) = torch.autograd.grad(layer(inputs), inputs, create_graph=True)
    return derivative**2, layer.weight


def test_squared_derivative_has_weight_gradient_sin_1():
    assert torch.autograd.grad(*compute_squared_derivative())[0].tolist() == pytest.approx(
        [np.sin(1)] * 2
    )


def test_only_required_shifts_run_once():
    backend = StatevectorBackend()
    penalty, weight = compute_squared_derivative(backend)
    for _ in range(2):
        (actual,) = torch.autograd.grad(penalty, weight, retain_graph=True)
        assert actual.tolist() == pytest.approx([np.sin(1)] * 2)
    # The value, two shifts of three angles, and those again at two shifts of the input's angle.
    assert [len(rows) for rows, _ in backend.calls] == [1, 6, 12]


def test_invalid_angle_raises_inside_transform():
    with pytest.raises(ValueError, match="NaN"):
        vmap(grad(lambda row: expectation(PROGRAM, row, WEIGHTS).sum()))(ROWS.log())


@pytest.mark.parametrize(
    ("angle", "curvature"),
    # The values are 2 x^2 - 1, and 1 - 2 x.
    [(2 * x[0].arccos(), 4), (2 * (x[0] ** 0.5).arcsin(), 0)],
)
def test_second_derivative_is_finite_at_domain_boundary(angle, curvature):
    circuit = QuantumCircuit(1)
    circuit.ry(angle, 0)
    layer = qh.QuantumLayer(qh.QNN(circuit, [x[0]]))
    rows = torch.tensor([[0.3], [0.0], [1.0]], dtype=torch.float64)
    per_row_hessians = torch.stack([functional.hessian(layer, row) for row in rows])
    for actual in (per_row_hessians, vmap(hessian(layer))(rows)):
        assert actual.flatten().tolist() == pytest.approx([curvature, curvature, 0], abs=1e-9)
