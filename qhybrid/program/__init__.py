"""The QNN, its lowering to a flat gate table (a Program), and the backend interface."""

from qhybrid.program.angles import AngleMap
from qhybrid.program.backend import Backend
from qhybrid.program.capabilities import Capabilities
from qhybrid.program.lowering import lower
from qhybrid.program.probabilities import Probabilities, Projectors
from qhybrid.program.qnn import QNN
from qhybrid.program.table import ROTATIONS, Barrier, Gate, Program

__all__ = [
    "QNN",
    "ROTATIONS",
    "AngleMap",
    "Backend",
    "Barrier",
    "Capabilities",
    "Gate",
    "Probabilities",
    "Program",
    "Projectors",
    "lower",
]
