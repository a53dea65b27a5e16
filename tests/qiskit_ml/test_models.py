import copy
import pickle
from types import CodeType

import dill
import numpy as np
import pytest
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_ibm_runtime import SamplerV2
from qiskit_machine_learning import QiskitMachineLearningError, algorithms, optimizers
from qiskit_machine_learning.optimizers import L_BFGS_B
from qiskit_machine_learning.state_fidelities import ComputeUncompute

import qhybrid as qh
from tests.runtime import client
from tests.runtime.fixtures import create_fake_service_runtime, ibm  # noqa: F401

ROWS = np.array([[0.1, 0.1], [1.5, 0.1], [0.1, 1.5]])


def build_model(model_class, steps=1, **options):
    return model_class(
        feature_map=z_feature_map(2, reps=1),
        ansatz=real_amplitudes(2, reps=1),
        optimizer=L_BFGS_B(maxiter=steps),
        initial_point=np.array([0.3, 0.1, -0.4, 0.2]),
        **options,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["VQC", "VQR"])
def test_models_match_stock_training_and_load_stock_files(name, tmp_path):
    model_class, stock_class = getattr(qh, name), getattr(algorithms, name)
    drop_in, stock = (
        build_model(candidate).fit(ROWS, np.array([0, 1, 1]))
        for candidate in (model_class, stock_class)
    )
    np.testing.assert_allclose(drop_in.weights, stock.weights, atol=1e-6)
    for model in (drop_in, stock):
        model.to_dill(tmp_path / "model")
        loaded = model_class.from_dill(tmp_path / "model")
        assert type(loaded) is model_class
        assert loaded.neural_network.resolve_route() is not None
        np.testing.assert_allclose(loaded.predict(ROWS), drop_in.predict(ROWS), atol=1e-6)


def test_vqc_predicts_third_class():
    labels = np.array(["a", "b", "c"])
    assert build_model(qh.VQC, steps=20).fit(ROWS, labels).score(ROWS, labels) == 1


def test_explicit_interpret_needs_no_output_shape():
    model = build_model(qh.VQC, interpret=lambda outcome: 1).fit(ROWS, np.array([0, 1, 1]))
    np.testing.assert_allclose(model.predict_proba(ROWS), [[0, 1]] * 3)


@pytest.mark.parametrize("name", ["VQC", "VQR"])
def test_pass_manager_does_not_change_outputs(name):
    device = GenericBackendV2(2, noise_info=False, seed=0)
    manager = generate_preset_pass_manager(1, device, initial_layout=[1, 0], seed_transpiler=0)
    options = {"observable": SparsePauliOp("XZ")} if name == "VQR" else {"output_shape": 2}
    actual, expected = (
        build_model(getattr(qh, name), pass_manager=option, **options).neural_network.forward(
            ROWS, [1] * 4
        )
        for option in (manager, None)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.usefixtures("ibm")
def test_files_hold_no_credentials_but_copies_keep_the_device(tmp_path):
    qpu, path = create_fake_service_runtime(), tmp_path / "model"
    kernel = qh.FidelityQuantumKernel(feature_map=z_feature_map(2), fidelity=ComputeUncompute(qpu))
    models = [
        build_model(qh.VQC, sampler=qpu),
        build_model(qh.VQC, sampler=SamplerV2(qpu.device)),
        build_model(qh.VQR, estimator=qpu),
        algorithms.QSVC(quantum_kernel=kernel),
    ]
    for model in models:
        model.to_dill(path)
        assert client.TOKEN.encode() not in path.read_bytes()
        with pytest.warns(UserWarning, match="held IBM credentials"):
            loaded = type(model).from_dill(path)
        assert loaded.fit(ROWS, np.array([0, 1, 1])).predict(ROWS).size == 3
    assert qpu.usage.jobs == 0
    assert copy.deepcopy(models[0]).neural_network.sampler is qpu
    assert copy.copy(kernel).fidelity is kernel.fidelity


def test_assigned_interpret_is_kept_as_in_stock_class():
    drop_in, stock = (build_model(model_class) for model_class in (qh.VQC, algorithms.VQC))
    for model in (drop_in, stock):
        model.interpret = lambda outcome: outcome >> 1
        model.fit(ROWS, np.array([0, 1, 1]))
    np.testing.assert_allclose(drop_in.predict_proba(ROWS), stock.predict_proba(ROWS), atol=1e-6)


def test_loaded_vqc_refits_with_new_class_count(tmp_path):
    build_model(qh.VQC).fit(ROWS, np.array([0, 1, 1])).to_dill(tmp_path / "model")
    loaded = qh.VQC.from_dill(tmp_path / "model").fit(ROWS, np.arange(3))
    assert loaded.predict_proba(ROWS)[:, 2].any()


def test_vqc_round_trips_through_pickle():
    model = build_model(qh.VQC).fit(ROWS, np.arange(3))
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.predict_proba(ROWS), model.predict_proba(ROWS))


def test_stock_classifier_saves_a_network_with_a_closure(tmp_path):
    shift = 1
    network = build_model(qh.VQC, interpret=lambda outcome: outcome >> shift).neural_network
    algorithms.NeuralNetworkClassifier(network).to_dill(tmp_path / "model")
    loaded = algorithms.NeuralNetworkClassifier.from_dill(tmp_path / "model").neural_network
    np.testing.assert_array_equal(loaded.forward(ROWS, [1] * 4), network.forward(ROWS, [1] * 4))


@pytest.mark.skipif(hasattr(CodeType, "co_lnotab"), reason="dill writes this Python's bytecode")
def test_bytecode_of_an_older_python_is_not_executed(tmp_path, monkeypatch):
    def save_without_bytecode(pickler, code):
        names = code.co_filename, code.co_name, code.co_qualname
        fields = b"", *[0] * 6, b"", (), (), (), *names, 1, b"", b"", code.co_freevars, ()
        pickler.save_reduce(dill._dill._create_code, fields, obj=code)

    losses = []
    model = build_model(algorithms.VQC, callback=lambda _, loss: losses.append(loss))
    model.fit(ROWS, np.array([0, 1, 1]))
    monkeypatch.setitem(dill.Pickler.dispatch, CodeType, save_without_bytecode)
    model.to_dill(tmp_path / "model")
    loaded = qh.VQC.from_dill(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(ROWS), model.predict_proba(ROWS), atol=1e-9)
    with pytest.raises(RuntimeError, match="older Python"):
        loaded.fit(ROWS, np.array([0, 1, 1]))


def test_unfitted_vqc_requires_output_shape():
    trained = build_model(qh.VQC).fit(ROWS, np.arange(3))
    with pytest.raises(QiskitMachineLearningError, match="output_shape"):
        build_model(qh.VQC).neural_network.forward(ROWS, trained.weights)
    actual = build_model(qh.VQC, output_shape=3).neural_network.forward(ROWS, trained.weights)
    np.testing.assert_allclose(actual, trained.predict_proba(ROWS))


def take_gradient_step(fun, x0, jac):
    result = optimizers.OptimizerResult()
    result.x = x0 - jac(x0)
    return result


@pytest.mark.parametrize("model_class", [qh.VQC, qh.VQR])
@pytest.mark.parametrize(
    "optimizer",
    [
        optimizers.ADAM(maxiter=2),
        optimizers.AQGD(maxiter=2),
        optimizers.GradientDescent(maxiter=2),
        optimizers.GSLS(maxiter=1),
        optimizers.NFT(maxiter=2),
        optimizers.SPSA(2, learning_rate=0.1, perturbation=0.1),
        optimizers.UMDA(maxiter=2, size_gen=6),
        take_gradient_step,
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
def test_callback_receives_weights_and_loss(model_class, optimizer):
    calls, labels = [], np.array([0, 1, 1])
    model = model_class(feature_map=z_feature_map(2), optimizer=optimizer, loss="squared_error")
    model.callback = lambda weights, loss: calls.append((weights, loss))
    model.fit(ROWS, labels)
    weights, loss = calls[-1]
    targets = np.eye(2)[labels] if model_class is qh.VQC else labels[:, None]
    errors = model.neural_network.forward(ROWS, weights) - targets
    assert loss == pytest.approx(np.square(errors).sum() / len(ROWS))


def test_callbacks_with_the_optimizer_signature_are_called():
    optimizer_calls, model_calls = [], []
    optimizer = optimizers.ADAM(maxiter=2, callback=lambda step, *_: optimizer_calls.append(step))
    model = qh.VQR(
        feature_map=z_feature_map(2),
        optimizer=optimizer,
        callback=lambda step, _x, _y: model_calls.append(step),
    )
    model.fit(ROWS, np.array([0, 1, 1]))
    assert optimizer_calls == model_calls == [1, 2]


@pytest.mark.parametrize("model_class", [qh.VQC, qh.VQR])
def test_gradient_descent_is_saved_and_a_failed_save_keeps_the_file(model_class, tmp_path):
    model, targets = build_model(model_class), np.array([0, 1, 1])
    model.optimizer = optimizers.GradientDescent(maxiter=1)
    model.fit(ROWS, targets).to_dill(tmp_path / "model")
    model.unpicklable = (row for row in ROWS)
    with pytest.raises(TypeError, match="generator"):
        model.to_dill(tmp_path / "model")
    loaded = model_class.from_dill(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(ROWS), model.predict(ROWS))
    np.testing.assert_allclose(loaded.fit(ROWS, targets).weights, model.weights)
