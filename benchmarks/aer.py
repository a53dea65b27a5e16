"""A quanv4 training step on Aer: qhybrid's backend against EstimatorQNN + TorchConnector.

Run with `python -m benchmarks.aer`. Both use exact parameter shift on the same simulator. The
stock stack works row by row, so it is timed on a few rows and scaled. Its circuit has the
controlled rotations decomposed, without which its values would be wrong.
"""

import math
import time

import click
import torch
from qiskit_aer.primitives import EstimatorV2
from qiskit_machine_learning.connectors import TorchConnector

import qhybrid as qh
from qhybrid.cli.output import format_option, print_records
from qhybrid.qiskit_ml import to_estimator_qnn


def time_step(layer, inputs):
    """Return the outputs and the weight gradient of one step, and its duration in seconds."""
    layer.zero_grad()
    start = time.perf_counter()
    outputs = layer(inputs)
    (outputs**2).sum().backward()
    return (outputs.detach(), layer.weight.grad), time.perf_counter() - start


def compare_steps(rows, stock_rows, device):
    qnn = qh.circuits.alam_filter(4, 3)
    layer = qh.QuantumLayer(qnn, seed=0, backend=qh.Aer(device))
    estimator = EstimatorV2(options={"backend_options": {"device": device}})
    network = to_estimator_qnn(qnn, estimator=estimator, input_gradients=False)
    stock_layer = TorchConnector(network, layer.weight.detach().numpy())
    inputs = math.pi * torch.rand(rows, qnn.num_inputs, generator=torch.Generator().manual_seed(0))

    # This also warms up both sides.
    torch.testing.assert_close(
        time_step(layer, inputs[:1])[0], time_step(stock_layer, inputs[:1])[0]
    )
    sample = inputs[:stock_rows]
    stock_seconds = time_step(stock_layer, sample)[1] * rows / len(sample)
    qhybrid_seconds = time_step(layer, inputs)[1]
    record = {"device": device, "rows": rows, "stock_rows_timed": len(sample)}
    record |= {
        "stock_s_scaled": stock_seconds,
        "qhybrid_s": qhybrid_seconds,
        "speedup": stock_seconds / qhybrid_seconds,
    }
    return record


@click.command(help=__doc__)
@click.option("--rows", default=2450, show_default=True)
@click.option("--stock-rows", default=16, show_default=True)
@click.option("--device", type=click.Choice(["CPU", "GPU"]), default="CPU", show_default=True)
@format_option
def main(rows, stock_rows, device, output_format):
    record = compare_steps(rows, stock_rows, device)
    print_records([record], output_format, title="quanv4 training step on Aer")


if __name__ == "__main__":
    main()
