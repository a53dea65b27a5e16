"""The circuit library. A building block is a plain QuantumCircuit, and a whole model is a QNN."""

from qhybrid.circuits import pairs
from qhybrid.circuits.analysis.descriptors import (
    concurrence_change,
    expressibility,
    gate_concurrence,
    mean_concurrence,
    meyer_wallach,
)
from qhybrid.circuits.analysis.gate_counts import gate_counts
from qhybrid.circuits.building_blocks import (
    amplitude_encoding,
    assemble,
    encoding,
    entanglers,
    rotations,
    without_entanglement,
)
from qhybrid.circuits.io.files import read, write
from qhybrid.circuits.io.qasm import to_qasm
from qhybrid.circuits.library.alam import alam_classifier, alam_filter, sim_ansatz
from qhybrid.circuits.library.basilewitsch import (
    basilewitsch_filter,
    chebyshev,
    highdim,
    hubregtsen,
    literature_weights,
)
from qhybrid.circuits.library.brickwork import brickwork
from qhybrid.circuits.library.henderson import henderson_filter, henderson_table
from qhybrid.circuits.library.kashif import bel, sel
from qhybrid.circuits.library.random_circuits import Block, Draw, draw_pqc, random_pqc
from qhybrid.circuits.library.sim_ansatz import sim_layer
from qhybrid.circuits.loading import load
from qhybrid.circuits.measurements import observables
from qhybrid.circuits.registry import build, default_options, names, summary

__all__ = [
    "Block",
    "Draw",
    "alam_classifier",
    "alam_filter",
    "amplitude_encoding",
    "assemble",
    "basilewitsch_filter",
    "bel",
    "brickwork",
    "build",
    "chebyshev",
    "concurrence_change",
    "default_options",
    "draw_pqc",
    "encoding",
    "entanglers",
    "expressibility",
    "gate_concurrence",
    "gate_counts",
    "henderson_filter",
    "henderson_table",
    "highdim",
    "hubregtsen",
    "literature_weights",
    "load",
    "mean_concurrence",
    "meyer_wallach",
    "names",
    "observables",
    "pairs",
    "random_pqc",
    "read",
    "rotations",
    "sel",
    "sim_ansatz",
    "sim_layer",
    "summary",
    "to_qasm",
    "without_entanglement",
    "write",
]
