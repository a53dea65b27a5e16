"""The 19 circuits of Sim, Johnson and Aspuru-Guzik (arXiv:1905.10876)."""

from qiskit import QuantumCircuit

from qhybrid.circuits.building_blocks import entanglers, rotations
from qhybrid.circuits.pairs import both_ways, bricks, chain, cycle, loop

_NUMBERS_BY_GATE = {
    "cx": (1, 2, 11, 15),
    "cz": (9, 10, 12),
    "crz": (3, 5, 7, 13, 16, 18),
    "crx": (4, 6, 8, 14, 17, 19),
}
_GATES = {number: gate for gate, numbers in _NUMBERS_BY_GATE.items() for number in numbers}


def sim_layer(number: int, num_qubits: int, *, first: bool = True) -> list[QuantumCircuit]:
    """Build the building blocks of one layer. Only circuit 10 has a distinct `first` layer.

    Args:
        number: 1 to 19.
        num_qubits: The number of qubits.
        first: Whether it is the circuit's first layer.
    """
    if number not in _GATES:
        raise ValueError(f"Sim et al.'s circuits are numbered 1 to 19, got {number!r}")
    n = num_qubits
    rx_rz, ry = rotations(n, "rx", "rz"), rotations(n, "ry")
    even, odd = chain(n)[::2], chain(n)[1::2]

    def entangle_pairs(pairs: list[tuple[int, int]]) -> QuantumCircuit:
        return entanglers(n, _GATES[number], pairs)

    match number:
        case 1:
            return [rx_rz]
        case 2 | 3 | 4:
            return [rx_rz, entangle_pairs(chain(n))]
        case 5 | 6:
            return [rx_rz, entangle_pairs(both_ways(n)), rx_rz]
        case 7 | 8:
            return [rx_rz, entangle_pairs(even), rx_rz, entangle_pairs(odd)]
        case 9:
            return [rotations(n, "h"), entangle_pairs(chain(n)), rotations(n, "rx")]
        case 10:
            return [ry] * first + [entangle_pairs(loop(n)), ry]
        case 11 | 12:
            inner = rotations(n, "ry", "rz", qubits=range(1, n - 1))
            return [rotations(n, "ry", "rz"), entangle_pairs(even), inner, entangle_pairs(odd)]
        case 13 | 14 | 15:
            # On three qubits a range of 3 would join a qubit to itself.
            return [
                ry,
                entangle_pairs(cycle(n, 1)),
                ry,
                entangle_pairs(cycle(n, 2 if n == 3 else 3)),
            ]
        case 16 | 17:
            return [rx_rz, entangle_pairs(bricks(chain(n)))]
        case _:
            return [rx_rz, entangle_pairs(cycle(n, 1))]
