"""Basilewitsch et al. (arXiv:2411.19276): random and convolutional networks, quantum or not."""

from qhybrid.studies.basilewitsch.settings import PRESETS, Settings
from qhybrid.studies.basilewitsch.study import run

__all__ = ["PRESETS", "Settings", "run"]
