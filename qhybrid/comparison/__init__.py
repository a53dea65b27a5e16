"""Comparison of a hybrid model with classical baselines and ablations on the same data."""

from qhybrid.comparison.comparison import Comparison
from qhybrid.comparison.spec import CompareSpec, ComparisonSpec

__all__ = ["CompareSpec", "Comparison", "ComparisonSpec"]
