"""Reproductions of three papers, and the resumable trial runner that they share."""

from qhybrid.experiments.findings import Findings
from qhybrid.experiments.runner import Runner, Status
from qhybrid.experiments.trial import Result, Shared, Trial, derive_seed, named

__all__ = ["Findings", "Result", "Runner", "Shared", "Status", "Trial", "derive_seed", "named"]
