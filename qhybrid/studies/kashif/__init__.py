"""Kashif et al. (arXiv:2412.04991): the cheapest classical and hybrid networks that reach 90%."""

from qhybrid.studies.kashif.candidates import Candidate, classical_candidates, hybrid_candidates
from qhybrid.studies.kashif.search import Attempt, threshold_search
from qhybrid.studies.kashif.settings import QUICK, Protocol, Settings
from qhybrid.studies.kashif.spiral import spiral
from qhybrid.studies.kashif.study import run

__all__ = [
    "QUICK",
    "Attempt",
    "Candidate",
    "Protocol",
    "Settings",
    "classical_candidates",
    "hybrid_candidates",
    "run",
    "spiral",
    "threshold_search",
]
