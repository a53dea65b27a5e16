"""Linear algebra over GF(2), with integers as bit vectors."""

from collections.abc import Iterable, Iterator, Sequence


def compute_parity(mask: int) -> int:
    """Return 1 if `mask` has an odd number of set bits, and otherwise 0."""
    return mask.bit_count() & 1


def isolate_lowest_bit(mask: int) -> int:
    """Clear all but the lowest set bit of `mask`."""
    return mask & -mask


def isolate_highest_bit(mask: int) -> int:
    """Clear all but the highest set bit of `mask`."""
    return 1 << (mask.bit_length() - 1)


def iterate_set_bits(mask: int) -> Iterator[int]:
    """Yield the positions of the set bits of `mask` in descending order."""
    while mask:
        position = mask.bit_length() - 1
        mask ^= 1 << position
        yield position


def build_unit_vectors(count: int) -> list[int]:
    """Return the single-bit masks of bits 0 to `count - 1`."""
    return [1 << bit for bit in range(count)]


def compute_parities(mask: int, vectors: Sequence[int]) -> int:
    """Return the integer whose bit k is the parity of `mask & vectors[k]`."""
    return sum([1 << k for k, vector in enumerate(vectors) if (mask & vector).bit_count() & 1])


class Span:
    """A subspace built by Gaussian elimination. `basis` lists the independent vectors as added."""

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        self._by_length: dict[int, tuple[int, int]] = {}
        for vector in vectors:
            self.add(vector)

    def __len__(self) -> int:
        return len(self.basis)

    def __contains__(self, vector: int) -> bool:
        return not self._reduce_vector(vector)[0]

    def add(self, vector: int) -> int:
        """Add `vector` to the span, and return its coordinates in `basis`."""
        residual, coordinates = self._reduce_vector(vector)
        if not residual:
            return coordinates
        basis_bit = 1 << len(self.basis)
        self._by_length[residual.bit_length()] = residual, coordinates ^ basis_bit
        self.basis.append(vector)
        return basis_bit

    def compute_echelon_basis(self) -> list[int]:
        """Return the basis in reduced row echelon form, in ascending order."""
        vectors: list[int] = []
        for _, (vector, _) in sorted(self._by_length.items()):
            for lower in vectors:
                vector = min(vector, vector ^ lower)
            vectors.append(vector)
        return vectors

    def _reduce_vector(self, vector: int) -> tuple[int, int]:
        coordinates = 0
        while entry := self._by_length.get(vector.bit_length()):
            vector ^= entry[0]
            coordinates ^= entry[1]
        return vector, coordinates
