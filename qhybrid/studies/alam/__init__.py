"""The study of Alam et al. (ICCAD 2021): trainable filters, and autoencoders before a QNN."""

from qhybrid.studies.alam.spec import QUICK, AlamSpec
from qhybrid.studies.alam.study import run

__all__ = ["QUICK", "AlamSpec", "run"]
