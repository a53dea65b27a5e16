"""A Program's fingerprint depends on its whole computation, and on nothing else."""

import numpy as np
import pytest
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp, random_unitary

import qhybrid as qh
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.program import lower

pytestmark = pytest.mark.slow

EXPRESSIONS = [
    lambda x, w: x,
    lambda x, w: w,
    lambda x, w: 2 * x,
    lambda x, w: x + 0.5,
    lambda x, w: x * w,
    lambda x, w: x + w,
    lambda x, w: x.arccos() * w,
    lambda x, w: x.arcsin() * w,
    lambda x, w: (x + w).sin(),
    lambda x, w: (x + 2 * w).sin(),
]
# How many values each part of a circuit can take.
CHOICE_COUNTS = {
    "fixed gate": 3,
    "rotation": 4,
    "qubit": 3,
    "direction": 2,
    "fixed angle": 5,
    "expression": len(EXPRESSIONS),
    "unitary": 5,
    "barrier position": 3,
    "barrier qubit": 3,
    "input order": 2,
    "weight order": 2,
    "unused weights": 2,
    "pauli": 3,
    "coefficient": 3,
    "output order": 2,
}


def build_qnn(choice, names="xw"):
    x, w = ParameterVector(names[0], 2), ParameterVector(names[1], 2 + choice["unused weights"])
    circuit = QuantumCircuit(3)
    circuit.u(x[0], w[0], 0.1, 0)
    for position in 1, 2:
        getattr(circuit, ["h", "s", "sx"][choice["fixed gate"]])(choice["qubit"])
        if position == choice["barrier position"]:
            circuit.barrier(choice["barrier qubit"])
    circuit.ry(0.3 + 1e-9 * choice["fixed angle"], 1)
    circuit.barrier(choice["barrier qubit"])
    rotation = getattr(circuit, ["crx", "cry", "rzx", "cp"][choice["rotation"]])
    rotation(
        EXPRESSIONS[choice["expression"]](x[1], w[1]),
        *np.roll([0, 1], choice["direction"]).tolist(),
    )
    circuit.unitary(random_unitary(4, seed=choice["unitary"]), [1, 2])
    outputs = ["ZZZ", SparsePauliOp("II" + "XYZ"[choice["pauli"]], 1 + choice["coefficient"])]

    def apply_order(items, part):
        return list(items)[:: -1 if choice[part] else 1]

    roles = apply_order(x, "input order"), apply_order(w, "weight order")
    return qh.QNN(circuit, *roles, apply_order(outputs, "output order"))


def sample_choices(seed):
    rng = np.random.default_rng(seed)
    return {part: int(rng.integers(count)) for part, count in CHOICE_COUNTS.items()}


@pytest.mark.parametrize("seed", range(5))
def test_fingerprint_changes_with_each_component(seed):
    for part, count in CHOICE_COUNTS.items():
        fingerprints = {
            compute_fingerprint(lower(build_qnn(sample_choices(seed) | {part: value})))
            for value in range(count)
        }
        assert len(fingerprints) == count, part


@pytest.mark.parametrize("form", range(len(EXPRESSIONS)))
def test_fingerprint_is_invariant_under_saving_and_renaming(tmp_path, form):
    choice = sample_choices(form) | {"expression": form}
    qh.save(qh.QuantumLayer(build_qnn(choice)), tmp_path / "model.qh")
    copies = build_qnn(choice), build_qnn(choice, "za"), qh.load(tmp_path / "model.qh").qnn
    assert len({compute_fingerprint(lower(qnn)) for qnn in copies}) == 1
