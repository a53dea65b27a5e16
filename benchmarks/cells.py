"""Seeded random cases for `benchmarks.sweep`: a circuit, observables, rows and an interface."""

import numpy as np
from qiskit.circuit import ParameterVector, library
from qiskit.quantum_info import SparsePauliOp

import qhybrid as qh
from benchmarks.shallow import build_layered_circuit, list_brickwork_pairs
from benchmarks.workloads import Workload
from qhybrid.circuits.building_blocks import amplitude_encoding, assemble, entanglers, rotations
from qhybrid.circuits.measurements import observables
from qhybrid.circuits.pairs import chain
from qhybrid.program import lower

# Pairs of an interface and a feature, assigned to the cells round-robin.
INTERFACE_CYCLE = [
    ("QuantumLayer", None),
    ("Quanv2d", None),
    ("EstimatorQNN", None),
    ("QuantumLayer", "noise"),
    ("QuantumClassifier.fit", None),
    ("QuantumLayer", "probabilities"),
    ("QuantumLayer", None),
    ("FidelityKernel", "kernel"),
    ("qhybrid train", None),
    ("QuantumLayer", "amplitudes"),
    ("SamplerQNN", "probabilities"),
    ("QuantumLayer", None),
]
FAMILIES = ["random_pqc", "sim", "zz", "shallow", "chained", "barely entangled"]
ROW_COUNTS = [1, 1, 8, 32, 256, 4096, 100_000]
KERNEL_ROW_COUNTS = [8, 32, 100, 400]
MAX_QUBITS = {None: 20, "noise": 8, "probabilities": 16, "kernel": 16, "amplitudes": 12}
# Rows x amplitudes x gates. It keeps a peer's step to seconds, and its backprop within memory.
MAX_WORK = 2e8


def sample_circuit(rng, family, width):
    layers = int(rng.integers(1, 4))
    if family == "shallow":
        return build_layered_circuit(rng, width, min(layers, 2), list_brickwork_pairs(width))
    if family == "chained":
        return build_layered_circuit(rng, width, layers, chain(width))
    if family == "barely entangled":
        pairs = [rng.choice(width, 2, replace=False).tolist() for _ in range(1 + width // 8)]
        return build_layered_circuit(rng, width, layers, pairs)
    if family == "amplitudes":
        inputs, gate = ParameterVector("x", 2**width), str(rng.choice(["cx", "cz", "cry"]))
        layer = [rotations(width, "rz", "ry"), entanglers(width, gate, chain(width))]
        qnn = assemble(inputs, [amplitude_encoding(width, inputs), *layers * layer])
        return f"{layers} x rz ry {gate}", qnn
    if family == "random_pqc":
        features = 1 << width.bit_length() - 1
        while True:
            pqc = qh.circuits.draw_pqc(features, number := int(rng.integers(10**6)))
            if pqc.trainable and pqc.qnn().num_weights:
                return f"seed {number}", pqc.qnn()
    if family == "sim":
        number = int(rng.integers(1, 20))
        qnn = qh.circuits.alam_classifier(width, layers, encoding=5, ansatz=number)
        return f"{layers} x circuit {number}", qnn
    name = str(rng.choice(["real_amplitudes", "efficient_su2"]))
    encoding = library.zz_feature_map(width, entanglement="full" if width <= 10 else "linear")
    ansatz = getattr(library, name)(width, reps=2)
    return name, qh.QNN(encoding.compose(ansatz), encoding.parameters, ansatz.parameters)


def sample_outputs(rng, interface, feature, width):
    if feature == "probabilities":
        if interface == "SamplerQNN" or rng.random() < 0.5:
            return "all outcomes", qh.Probabilities()
        qubits = rng.choice(width, rng.integers(1, width + 1), replace=False).tolist()
        return f"outcomes of {len(qubits)}", qh.Probabilities(qubits)
    if feature in ("noise", "kernel") or interface == "qhybrid train":
        return "states" if feature == "kernel" else "z", None
    measured = str(rng.choice(["z", "z", "x", "y", "ising"]))
    outputs = observables(measured, width)
    if measured == "ising":
        outputs = [SparsePauliOp.sum([rng.normal() * term for term in outputs])]
    return measured, outputs


def sample_cell(seed, index):
    """Return the description and the workload of cell `index` under `seed`."""
    rng = np.random.default_rng([seed, index])
    interface, feature = INTERFACE_CYCLE[index % len(INTERFACE_CYCLE)]
    family = feature if feature == "amplitudes" else str(rng.choice(FAMILIES))
    width = int(np.rint(2 * (MAX_QUBITS[feature] / 2) ** rng.random()))
    name, qnn = sample_circuit(rng, family, width)
    measured, outputs = sample_outputs(rng, interface, feature, qnn.num_qubits)
    circuit = qnn.circuit
    if feature == "kernel":
        # Weights that follow all inputs cancel in a fidelity, so the circuit runs twice.
        circuit = circuit.compose(circuit)
    qnn = qh.QNN(circuit, qnn.inputs, qnn.weights, outputs)
    dtype, training = str(rng.choice(["float32", "float64"])), bool(rng.random() < 0.6)
    if interface in ("QuantumClassifier.fit", "qhybrid train"):
        dtype, training = "float32" if interface == "qhybrid train" else "float64", True
    gate_count = 4 * width if feature == "amplitudes" else len(lower(qnn).gates)
    work = gate_count << qnn.num_qubits * (2 if feature == "noise" else 1)
    counts = KERNEL_ROW_COUNTS if feature == "kernel" else ROW_COUNTS
    rows = int(rng.choice([count for count in counts if count * work <= MAX_WORK] or counts[:1]))
    description = {
        "interface": interface,
        "feature": feature,
        "family": family,
        "circuit": name,
        "qubits": qnn.num_qubits,
        "rows": rows,
        "outputs": measured,
        "dtype": dtype,
        "pass": "training" if training else "inference",
    }
    options = {"noisy": feature == "noise", "kernel": feature == "kernel"}
    return description, Workload(qnn, rows, training=training, dtype=dtype, **options)
