"""The integer encodings of single-qubit Pauli operators.

They are plain integers, since Numba kernels and stored layouts contain them.
"""

# A set of Paulis as a bit mask: the union of two sets is their bitwise OR.
MASK_X = 1
MASK_Y = 2
MASK_Z = 4
MASK_ALL = MASK_X | MASK_Y | MASK_Z

# The symplectic encoding `x + 2 * z`: up to a phase, a product is the bitwise XOR.
SYMPLECTIC_X = 1
SYMPLECTIC_Z = 2
SYMPLECTIC_Y = SYMPLECTIC_X ^ SYMPLECTIC_Z

# The index in the basis I, X, Y, Z of a Pauli transfer matrix.
INDEX_X = 1
INDEX_Y = 2
INDEX_Z = 3
