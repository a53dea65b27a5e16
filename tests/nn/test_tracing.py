"""Tracing a quantum module raises an error, and leaves the module working."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import qhybrid as qh
from qhybrid.qiskit_ml import to_estimator_qnn

QNN = qh.circuits.chebyshev(1, layers=1)
PARAMETERS = {"input_params": QNN.inputs, "weight_params": QNN.weights}
MODULES = {
    "layer": lambda: qh.QuantumLayer(QNN),
    "parameter shift": lambda: qh.QuantumLayer(QNN, gradient=qh.ParameterShift()),
    "kernel": lambda: qh.FidelityKernel(QNN, gradient=qh.ParameterShift()),
    "estimator": lambda: qh.TorchConnector(to_estimator_qnn(QNN)),
    "sampler": lambda: qh.TorchConnector(qh.SamplerQNN(circuit=QNN.circuit, **PARAMETERS)),
}


def run_in_fake_mode(module, rows):
    with FakeTensorMode(allow_non_fake_inputs=True):
        module(rows)


TRACERS = {
    "export": lambda module, rows: torch.export.export(module, (rows,)),
    "make_fx": lambda module, rows: make_fx(module)(rows),
    "make_fx pre_dispatch": lambda module, rows: make_fx(module, pre_dispatch=True)(rows),
    "fake mode": run_in_fake_mode,
    "fake tensor": lambda module, rows: module(FakeTensorMode().from_tensor(rows)),
    "meta tensor": lambda module, rows: module(rows.to("meta")),
}


@pytest.mark.parametrize("name", MODULES)
def test_module_works_after_rejected_tracing(name):
    module, rows = MODULES[name](), torch.linspace(-0.9, 0.9, 2 * QNN.num_inputs).view(2, -1)
    for trace in TRACERS.values():
        with pytest.raises(NotImplementedError, match="a quantum layer"):
            trace(module, rows)
    reference = MODULES[name]()
    reference.load_state_dict(module.state_dict())
    torch.testing.assert_close(module(rows), reference(rows))


@pytest.mark.parametrize("name", ["kernel", "sampler"])
def test_first_call_may_be_compiled(name):
    module, rows = MODULES[name](), torch.linspace(-0.5, 0.5, 2 * QNN.num_inputs).view(2, -1)
    torch.testing.assert_close(torch.compile(module, backend="eager")(rows), module(rows))


@pytest.mark.parametrize("name", ["layer", "parameter shift"])
def test_tracing_only_the_backward_pass_is_rejected(name):
    module = MODULES[name]()
    outputs = module(torch.zeros(QNN.num_inputs))
    with pytest.raises(NotImplementedError, match="make_fx"):
        make_fx(lambda grad_output: torch.autograd.grad(outputs, module.weight, grad_output))(
            outputs.detach()
        )
