import pytest
import torch

from qhybrid.training import TrainingSpec, fit
from qhybrid.training.steps.optimizers import FunctionalOptimizer, NumbaAdam


@pytest.mark.parametrize("skipped_step", [None, 2])
@pytest.mark.parametrize(
    ("optimizer_type", "name"),
    [(NumbaAdam, "Adam"), *((FunctionalOptimizer, name) for name in ("Adam", "Adagrad", "SGD"))],
)
def test_optimizer_matches_torch_class(optimizer_type, name, skipped_step):
    actual, expected = (
        [torch.nn.Parameter(torch.arange(1.0, n)) for n in (3, 4)] for _ in range(2)
    )
    optimizer = optimizer_type(actual, TrainingSpec(optimizer=name.lower(), weight_decay=0.1), {})
    reference = getattr(torch.optim, name)(expected, weight_decay=0.1)
    for step in range(5):
        active_count, learning_rate = 1 if step == skipped_step else 2, 0.1 / (1 + step)
        optimizer.step(sum(weight.sin().sum() for weight in actual[:active_count]), learning_rate)
        reference.zero_grad()
        sum(weight.sin().sum() for weight in expected[:active_count]).backward()
        reference.param_groups[0]["lr"] = learning_rate
        reference.step()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(optimizer.state, [reference.state[weight] for weight in expected])


def test_fit_rejects_unreduced_loss():
    loss = torch.nn.CrossEntropyLoss(reduction="none")
    with pytest.raises(ValueError, match=r"one number for a batch, got shape \(4,\)"):
        fit(torch.nn.Linear(1, 2), torch.ones(4, 1), [0, 1, 0, 1], loss=loss)
