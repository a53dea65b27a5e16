import io
import json
import zipfile

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import SparsePauliOp, Statevector, random_unitary
from torch import nn

import qhybrid as qh


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.qh"


def save_and_load(model, path):
    qh.save(model, path)
    return qh.load(path)


def rewrite_archive_member(path, name, transform):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = transform(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)


def test_custom_circuit_round_trips(path):
    x, w = Parameter("x"), Parameter("a")
    ansatz = real_amplitudes(3, reps=1)
    circuit = QuantumCircuit(4)
    circuit.rx(x.arccos() * w - 2 / (w + 3), 0)
    circuit.cu(w, 0.2, 2**x, abs(x), 0, 1)
    circuit.append(ansatz.to_gate(), [2, 0, 1])
    circuit.unitary(random_unitary(4, seed=1), [1, 2])
    circuit.ccx(0, 1, 2, ctrl_state="01")
    circuit.rzz(0.4, 0, 2)
    observables = ["IXYZ", SparsePauliOp(["IIZZ", "IIII"], [0.5, -2])]
    qnn = qh.QNN(circuit, x, [w, *ansatz.parameters], observables)
    layer = save_and_load(qh.QuantumLayer(qnn, seed=0).double(), path)

    values = dict(zip(qnn.inputs + qnn.weights, [0.3, *layer.weight.tolist()], strict=True))
    state = Statevector(circuit.assign_parameters(values))
    expected = [state.expectation_value(observable).real for observable in qnn.observables]
    outputs = layer(torch.tensor([0.3], dtype=torch.float64)).detach()
    np.testing.assert_allclose(outputs, expected, atol=1e-10)


@pytest.mark.parametrize("name", qh.circuits.names())
def test_library_circuit_round_trips(path, name):
    layer = qh.QuantumLayer(qh.circuits.build(name), seed=0)
    inputs = torch.rand(3, layer.qnn.num_inputs)
    torch.testing.assert_close(save_and_load(layer, path)(inputs), layer(inputs))


def test_sequential_keeps_weights_statistics_and_modes(path):
    filters = [qh.circuits.sel(4), qh.circuits.basilewitsch_filter()]
    model = nn.Sequential(
        nn.Conv2d(3, 1, 3, padding="same", bias=False),
        nn.BatchNorm2d(1),
        nn.Sigmoid(),
        qh.Quanv2d(filters, (1, 4), (2, 1), padding=1, filters=2, trainable=False),
        nn.Sequential(nn.MaxPool2d(2), nn.Dropout(0.3), nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten()),
        nn.LayerNorm(16),
        nn.PReLU(),
        nn.Linear(16, 2),
    )
    images = torch.rand(4, 3, 6, 6)
    model(images)
    rng_state = torch.get_rng_state()
    loaded = save_and_load(model.eval(), path)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.equal(loaded(images), model(images))
    assert [p.requires_grad for p in loaded.parameters()] == [
        p.requires_grad for p in model.parameters()
    ]


def test_backend_is_not_saved(path):
    class Device(qh.Backend):
        token = "secret"

        def run(self, program, angles, *, bundles=None):
            raise AssertionError

    loaded = save_and_load(
        qh.QuantumLayer(qh.circuits.sel(), backend=Device(), gradient=qh.SPSA()), path
    )
    assert (loaded.backend, loaded.gradient) == (None, None)


def test_unserializable_model_is_rejected_and_existing_file_is_kept(path):
    class Linear(nn.Linear):
        pass

    hooked, shared = nn.Linear(1, 1), nn.Linear(1, 1)
    hooked.register_forward_hook(lambda module, inputs, output: 2 * output)
    qh.save(nn.ReLU(), path)
    for model in (Linear(1, 1), hooked, nn.Sequential(shared, shared)):
        with pytest.raises(ValueError, match="cannot save"):
            qh.save(model, path)
    assert isinstance(qh.load(path), nn.ReLU)


@pytest.mark.slow
def test_corrupt_byte_is_detected_or_harmless(path):
    layer = nn.Linear(4, 4)
    qh.save(layer, path)
    content, messages = path.read_bytes(), []
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x41]) + content[index + 1 :])
        try:
            assert torch.equal(qh.load(path).weight, layer.weight)
        except ValueError as error:
            messages.append(str(error))
    assert all(str(path) in message for message in messages)
    assert len(messages) > len(content) / 2
    path.write_bytes(content[:-30])
    with pytest.raises(ValueError, match="is damaged"):
        qh.load(path)


def test_newer_format_version_asks_for_upgrade(path):
    qh.save(nn.ReLU(), path)
    rewrite_archive_member(
        path, "manifest.json", lambda text: json.dumps(json.loads(text) | {"version": 99})
    )
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        qh.load(path)


def test_loading_builds_only_listed_classes_and_unpickles_nothing(path):
    qh.save(nn.Linear(1, 1), path)
    rewrite_archive_member(
        path, "manifest.json", lambda text: text.replace(b"Linear", b"DataParallel")
    )
    with pytest.raises(ValueError, match="unknown type 'DataParallel'"):
        qh.load(path)

    qh.save(nn.Linear(1, 1), path)
    np.save(pickled := io.BytesIO(), np.array([{}]))
    rewrite_archive_member(path, "arrays/0.npy", lambda _: pickled.getvalue())
    with pytest.raises(ValueError, match="allow_pickle"):
        qh.load(path)
