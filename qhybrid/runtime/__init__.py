"""Execution on IBM devices and their models: job planning, budgeting and journaling."""

from qhybrid.runtime.backend import Runtime
from qhybrid.runtime.cost import BudgetError, Cost, Limits
from qhybrid.runtime.execution.dispatcher import Detached, JobError
from qhybrid.runtime.mitigation.clifford_regression import TooDeepWarning

__all__ = ["BudgetError", "Cost", "Detached", "JobError", "Limits", "Runtime", "TooDeepWarning"]
