"""Training, from a spec or for any torch model, in a loop that can be resumed exactly."""

from qhybrid.storage import load_predictor
from qhybrid.training.evaluation.metrics import Evaluation, evaluate
from qhybrid.training.fitting import Step, fit
from qhybrid.training.loop.epochs import batches
from qhybrid.training.preparation.model_builder import build_model, suit_model, suit_training
from qhybrid.training.restarts import fit_restarts
from qhybrid.training.runs.run import Run, prepare
from qhybrid.training.spec import RunSpec, TrainingSpec

__all__ = [
    "Evaluation",
    "Run",
    "RunSpec",
    "Step",
    "TrainingSpec",
    "batches",
    "build_model",
    "evaluate",
    "fit",
    "fit_restarts",
    "load_predictor",
    "prepare",
    "suit_model",
    "suit_training",
]
