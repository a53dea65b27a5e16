"""The outputs of a QNN as JSON values, for model files and circuit files."""

from collections.abc import Sequence
from typing import Any

from qiskit.quantum_info import SparsePauliOp

from qhybrid.program.probabilities import Probabilities, Projectors
from qhybrid.program.qnn import Outputs


def encode_outputs(observables: Sequence[SparsePauliOp]) -> dict[str, Any]:
    """Serialize `observables` under the key "observables" or "probabilities"."""
    if isinstance(observables, Projectors):
        # As text, since an outcome of a wide circuit fits no machine integer.
        outcomes = observables.outcomes and list(map(hex, observables.outcomes))
        return {"probabilities": {"qubits": observables.qubits, "outcomes": outcomes}}
    terms = [
        [[label, factor.real] for label, factor in observable.to_list()]
        for observable in observables
    ]
    return {"observables": terms}


def decode_outputs(stored: dict[str, Any]) -> Outputs:
    """Deserialize the result of `encode_outputs`. `stored["qubits"]` is the expected width."""
    if probabilities := stored.get("probabilities"):
        outcomes = probabilities["outcomes"] and [
            int(outcome, 16) for outcome in probabilities["outcomes"]
        ]
        return Probabilities(probabilities["qubits"], outcomes)
    observables = [SparsePauliOp.from_list(terms) for terms in stored["observables"]]
    if observables[0].num_qubits != stored["qubits"]:
        raise ValueError(
            f"a circuit and its observables differ in width: {stored['qubits']} and "
            f"{observables[0].num_qubits} qubits"
        )
    return observables
