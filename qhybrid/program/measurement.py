"""Measurement bases of observables, and expectation values from the measured bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from qiskit.circuit import ClassicalRegister, ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from scipy.sparse import eye_array

from qhybrid.program.markers import check_delay_durations
from qhybrid.program.probabilities import Projectors
from qhybrid.program.table import Program

REGISTER = "meas"
# The order of these codes determines the bases of stored runs, so they are not `SYMPLECTIC_*`.
PAULI_BY_CODE = "IZXY"
MAX_PARITY_QUBITS = 10
"""Up to this width, probabilities are computed from all parities, which mitigation rescales."""
MAX_OUTCOMES = 2**22
_MAX_SHOTS_PER_CHUNK = 2**18
# The angles of the RZ and then RY that map each Pauli to Z.
_BASIS_CHANGE_ANGLES = {"X": (0, -np.pi / 2), "Y": (-np.pi / 2, -np.pi / 2), "Z": (0, 0)}

JointReadouts = list[tuple[str, list[list[int]]]]
"""For each output in each basis, its name and the bits of each of its terms."""


@dataclass(frozen=True, eq=False)
class Basis:
    """The measurements of one circuit. An expectation value is the sum over all bases.

    Bit `i` is the outcome of the Pauli `letters[i]` on `qubits[i]`. Term `t` is the parity of the
    bits where `supports[t]` is true, and adds `coefficients[t, k]` to observable `k`. With
    `counts_outcomes`, the term is instead whether the bits equal `supports[t]`.
    """

    qubits: tuple[int, ...]
    paulis: str
    supports: np.ndarray
    coefficients: np.ndarray
    counts_outcomes: bool = False

    def append_measurements(self, circuit: QuantumCircuit) -> QuantumCircuit:
        """Return a copy of `circuit` that ends in these measurements, in `REGISTER`."""
        circuit = circuit.copy()
        register = ClassicalRegister(len(self.qubits), REGISTER)
        circuit.add_register(register)
        for qubit, pauli in zip(self.qubits, self.paulis, strict=True):
            if pauli == "Y":
                circuit.sdg(qubit)
            if pauli != "Z":
                circuit.h(qubit)
        circuit.measure(self.qubits, register)
        return circuit

    def compute_values(
        self, bits: np.ndarray, readout_errors: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute this basis's contribution `(..., observables)` to the expectation values.

        Args:
            bits: `(..., shots, bits)`, in the order of `qubits`.
            readout_errors: Broadcasts to `(..., bits, 2)`: the probabilities of misreading a 0 and
                a 1. If given, the values are unbiased under independent readout errors.
        """
        return self.compute_term_means(bits, readout_errors) @ self.coefficients

    def compute_term_means(
        self, bits: np.ndarray, readout_errors: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute the mean `(..., terms)` of each term. Arguments are as for `compute_values`."""
        *batch, shots, width = bits.shape
        errors = np.broadcast_to(
            0.0 if readout_errors is None else readout_errors, (*batch, width, 2)
        )
        error_on_zero, error_on_one = errors.reshape(-1, width, 2, 1).transpose(2, 0, 1, 3)
        contrast = 1 - error_on_zero - error_on_one
        if not (contrast > 0).all():
            raise ValueError(
                "a qubit's readout is no better than chance, and cannot be corrected: its two "
                f"error probabilities must sum to less than 1, got {1 - contrast.min():.3g}"
            )
        # The unbiased values of a 0 and a 1, which replace +1 and -1.
        value_of_zero, value_of_one = (
            (1 + error_on_zero - error_on_one) / contrast,
            (-1 + error_on_zero - error_on_one) / contrast,
        )

        # For each bit value, its factor in a term that excludes the bit and in one that includes
        # it.
        signs = np.concatenate([value_of_zero, value_of_one], -1)[..., None]
        factors = (1 + signs * [1, -1]) / 2 if self.counts_outcomes else signs ** [0, 1]

        rows = bits.reshape(-1, shots, width).swapaxes(1, 2)
        is_dense = len(self.supports) > max(2 * width, 2**width // shots, 2**width // 64)
        means = np.empty((len(rows), len(self.supports)))
        chunk_size = max(
            1, _MAX_SHOTS_PER_CHUNK // max(shots * -(-width // 8), 2**width * is_dense)
        )
        for start in range(0, len(rows), chunk_size):
            chunk = slice(start, start + chunk_size)
            average = self._average_from_histograms if is_dense else self._average_per_term
            means[chunk] = average(np.ascontiguousarray(rows[chunk]), factors[chunk])
        return means.reshape(*batch, len(self.supports))

    def _average_per_term(self, bits: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Average each term, for `bits` `(rows, bits, shots)`, `factors` `(rows, bits, 2, 2)`."""

        def select_factors(is_included: int) -> np.ndarray:
            return np.where(
                bits, factors[:, :, 1, is_included, None], factors[:, :, 0, is_included, None]
            )

        included = select_factors(1)
        if not self.counts_outcomes:
            return np.array([included[:, support].prod(1).mean(1) for support in self.supports]).T
        excluded = select_factors(0)
        products = (
            np.where(support[:, None], included, excluded).prod(1) for support in self.supports
        )
        return np.array([product.mean(1) for product in products]).T

    def _average_from_histograms(self, bits: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Average all terms at once, by a generalized Walsh-Hadamard transform of histograms."""
        rows, width, shots = bits.shape
        bit_values = 2 ** np.arange(width)
        bins = bit_values @ bits + (np.arange(rows)[:, None] << width)
        table = np.bincount(bins.ravel(), minlength=rows << width) / shots
        for bit, bit_value in enumerate(bit_values):
            table = factors[:, None, bit].swapaxes(2, 3) @ table.reshape(rows, -1, 2, bit_value)
        return table.reshape(rows, -1)[:, self.supports @ bit_values]


def build_probability_basis(projectors: Projectors) -> Basis:
    """Build the single basis for probabilities. Its bits are in the order of their qubits."""
    qubits, count = projectors.qubits, len(projectors)
    if len(qubits) <= MAX_PARITY_QUBITS:
        return Basis(qubits, "Z" * len(qubits), *projectors.parities())
    if count > MAX_OUTCOMES:
        raise ValueError(
            f"{count:,} probabilities a row are past the limit of {MAX_OUTCOMES:,} off the exact "
            "engine; give Probabilities fewer qubits, or the outcomes to keep"
        )
    identity = eye_array(count, format="csr")
    return Basis(qubits, "Z" * len(qubits), projectors.bits(), identity, counts_outcomes=True)


def collect_distinct_terms(observables: Sequence[SparsePauliOp]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct Paulis `(terms, qubits)` and their coefficients `(terms, observables)`.

    A Pauli is encoded as `z + 2 * x`, its index in `PAULI_BY_CODE`, with qubit 0 first.
    """
    codes = np.concatenate([o.paulis.z + np.uint8(2) * o.paulis.x for o in observables])
    terms, inverse = np.unique(codes, axis=0, return_inverse=True)
    observable_indices = np.repeat(np.arange(len(observables)), [len(o) for o in observables])
    coefficients = np.zeros((len(terms), len(observables)))
    np.add.at(
        coefficients,
        (inverse.ravel(), observable_indices),
        np.concatenate([o.coeffs.real for o in observables]),
    )
    return terms, coefficients


def group_measurement_bases(observables: Sequence[SparsePauliOp]) -> tuple[Basis, ...]:
    """Group the qubit-wise commuting Pauli terms of `observables` into at least one basis."""
    if isinstance(observables, Projectors):
        return (build_probability_basis(observables),)
    terms, coefficients = collect_distinct_terms(observables)

    # First-fit decreasing: the terms of highest weight leave the fewest choices.
    settings = np.zeros_like(terms)
    basis_indices = np.empty(len(terms), int)
    basis_count = 0
    for index in np.argsort(-np.count_nonzero(terms, axis=1), kind="stable"):
        term, candidates = terms[index], settings[: basis_count + 1]
        basis_indices[index] = basis_index = (
            ((candidates == term) | (candidates == 0) | (term == 0)).all(1).argmax()
        )
        settings[basis_index] |= term
        basis_count = max(basis_count, basis_index + 1)

    bases = []
    for basis_index, setting in enumerate(settings[:basis_count]):
        # A circuit must measure something, even if every observable is a constant.
        qubits = np.flatnonzero(setting).tolist() or [0]
        paulis = "".join(PAULI_BY_CODE[code or 1] for code in setting[qubits])
        members = basis_indices == basis_index
        supports = terms[members][:, qubits] != 0
        bases.append(Basis(tuple(qubits), paulis, supports, coefficients[members]))
    return tuple(bases)


class Readout:
    """The bases in which a Program is measured.

    Bases differ only in angles, which follow the Program's own, so all share one circuit.

    Args:
        program: The Program whose observables are measured.

    Attributes:
        bases: The bases.
        qubits: The qubits that any basis reads, ascending, which is the order of the bits.
        rotated_qubits: Those that any basis measures in X or Y.
        angles: The RZ and RY angles of the basis changes, `(bases, 2 * len(rotated_qubits))`.
        bits: For each basis, the bits that it reads.
        supports: The bits whose parity is each term, concatenated over the bases: `(terms, bits)`.
        spans: For each basis, the slice of `supports` that holds its terms.
    """

    def __init__(self, program: Program) -> None:
        self.bases: tuple[Basis, ...] = group_measurement_bases(program.observables)
        self.qubits = sorted({qubit for basis in self.bases for qubit in basis.qubits})
        paulis_by_basis = [
            dict(zip(basis.qubits, basis.paulis, strict=True)) for basis in self.bases
        ]
        self.rotated_qubits = [
            q for q in self.qubits if any(paulis.get(q, "Z") != "Z" for paulis in paulis_by_basis)
        ]
        self.angles = np.array(
            [
                [a for q in self.rotated_qubits for a in _BASIS_CHANGE_ANGLES[paulis.get(q, "Z")]]
                for paulis in paulis_by_basis
            ],
            float,
        )
        self.bits = [np.searchsorted(self.qubits, basis.qubits) for basis in self.bases]
        offsets = np.cumsum([0, *(len(basis.supports) for basis in self.bases)]).tolist()
        self.spans = list(map(slice, offsets, offsets[1:]))
        self.supports = np.zeros((offsets[-1], len(self.qubits)), bool)
        for basis, bits, span in zip(self.bases, self.bits, self.spans, strict=True):
            self.supports[span, bits] = basis.supports

    def list_joint_readouts(self, tile_count: int) -> JointReadouts:
        """List the bits that each value is computed from, for `tile_count` parallel tiles."""
        readouts = []
        for basis, bits in zip(self.bases, self.bits, strict=True):
            if basis.counts_outcomes or len(basis.supports) == 2 ** len(bits):
                readouts.append(("output 0", [bits]))
                continue
            terms = [bits[support] for support in basis.supports]
            for output, factors in enumerate(basis.coefficients.T):
                readouts.append((f"output {output}", [terms[t] for t in np.flatnonzero(factors)]))
            # Calibration reads a term even if no output needs it.
            readouts += [("a term", [terms[t]]) for t in np.flatnonzero(~basis.coefficients.any(1))]
        return [
            (name, [(tile * len(self.qubits) + term).tolist() for term in terms])
            for tile in range(tile_count)
            for name, terms in readouts
        ]


def build_measured_circuit(program: Program) -> QuantumCircuit:
    """Build the circuit that a device runs for `program`, before transpilation. See `Readout`."""
    readout, circuit = Readout(program), program.to_circuit(("barrier", "delay"))
    check_delay_durations(circuit)
    # Parameters sort by name, so these come after those of the slots, which are called "angle".
    basis_angles = iter(ParameterVector("turn", readout.angles.shape[1]))
    for qubit in readout.rotated_qubits:
        circuit.rz(next(basis_angles), qubit)
        circuit.ry(next(basis_angles), qubit)
    circuit.add_register(ClassicalRegister(len(readout.qubits), REGISTER))
    circuit.measure(readout.qubits, circuit.clbits)
    return circuit
