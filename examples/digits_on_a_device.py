"""Train a quanvolutional network on the engine, then estimate its cost and run it on fake_fez."""

import torch

import qhybrid as qh
from qhybrid.data import DataSpec
from qhybrid.training import RunSpec, TrainingSpec, evaluate, prepare

run = prepare(RunSpec(data=DataSpec(source="digits"), training=TrainingSpec(epochs=5)))
run.fit()
samples = run.test.take(slice(None, None, 10))
print(f"Exact accuracy on {len(samples)} images: {evaluate(run.model, samples).score:.3f}")

# With an account, "least_busy" in place of "fake_fez" runs on a real device.
qpu = qh.Runtime("fake_fez", budget_seconds=60, seed=0)
print("Estimate:", qh.estimate_cost(run.model, torch.tensor(samples.inputs), qpu, training=False))
with qpu, qh.use_backend(run.model, qpu):
    print(f"Accuracy on {qpu.name}: {evaluate(run.model, samples).score:.3f}")
