"""A Program whose outputs are the individual Pauli terms of another Program."""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

import numpy as np
from qiskit.quantum_info import SparsePauliOp
from scipy.sparse import csr_array

from qhybrid.program.caching import cache_weakly
from qhybrid.program.measurement import PAULI_BY_CODE, collect_distinct_terms
from qhybrid.program.table import Program


class TermSplit(NamedTuple):
    """The values of `program` times `coefficients` `(terms, outputs)` are those of the parent."""

    program: Program
    coefficients: csr_array


_parent_programs: WeakKeyDictionary[Program, ref[Program]] = WeakKeyDictionary()


@cache_weakly
def split_into_terms(program: Program) -> TermSplit:
    """Return the same gates with each distinct term as an output, measured in the same bases."""
    codes, coefficients = collect_distinct_terms(program.observables)
    labels = map("".join, np.array(list(PAULI_BY_CODE))[codes[:, ::-1]])
    split = replace(program, observables=tuple(map(SparsePauliOp, labels)))
    _parent_programs[split] = ref(program)
    return TermSplit(split, csr_array(coefficients))


def get_parent_program(program: Program) -> Program:
    """Return the Program that `program` was split from, or itself. Both share a device circuit."""
    return (program in _parent_programs and _parent_programs[program]()) or program
