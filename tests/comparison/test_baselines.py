import numpy as np
import pytest

from qhybrid.comparison.baselines import train_baseline
from qhybrid.comparison.networks import NetworkDesign
from qhybrid.data.schema import create_numbered_schema
from qhybrid.models import ModelSpec
from qhybrid.training import TrainingSpec

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("family", ["RBF SVM", "extra trees", "linear model", "bandwidth 1"])
def test_decision_rule_raises_rare_class_recall(family):
    targets = (np.arange(3000) % 10 == 0).astype(int)
    inputs, unseen = np.random.default_rng(0).normal(size=(2, 3000, 4)) + targets[:, None]
    schema = create_numbered_schema(4).model_copy(update={"labels": ("sound", "faulty")})
    design = NetworkDesign(model=ModelSpec(), kind="hybrid", source=schema)

    def compute_recall(**decision_rule):
        result = train_baseline(
            family, TrainingSpec(**decision_rule), design, 0, inputs, targets, unseen
        )
        return result["predictions"][0, targets == 1].mean()

    # The class means are two standard deviations apart, so the optimal balanced rule has a recall
    # of 84%.
    assert compute_recall() < 0.55
    assert compute_recall(balanced=True) == pytest.approx(0.84, abs=0.08)
    assert compute_recall(balanced=True, recall=0.97) > 0.92
