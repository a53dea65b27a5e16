"""Which device and how many shots a trained model needs."""

from qhybrid.training.advice.recommendation import Advice, advise

__all__ = ["Advice", "advise"]
