"""Qiskit Machine Learning's networks and kernels, before and after changing the import.

Run with `python -m benchmarks.qiskit_ml`. Both sides of a step take whole steps, optimizer
included, from the same weights. An EstimatorQNN gets the same batch on both sides. The stock
SamplerQNN is timed on 2 rows and the stock FidelityQuantumKernel on 6 pairs, and their times are
scaled. FidelityStatevectorKernel is not scaled. All values are exact, and are compared.
"""

import click
import numpy as np
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_machine_learning import connectors, kernels, neural_networks

import qhybrid as qh
from benchmarks.timing import measure_median_seconds
from qhybrid.cli.output import format_option, print_records

PARITY = {"interpret": lambda outcome: outcome.bit_count() % 2, "output_shape": 2}


def build_training_step(name, networks, connector_class, qubits, rows, **options):
    """Build an Adam step of Linear -> ZZ feature map and RealAmplitudes -> Linear."""
    torch.manual_seed(0)
    feature_map, ansatz = zz_feature_map(qubits), real_amplitudes(qubits)
    network = getattr(networks, name)(
        circuit=feature_map.compose(ansatz),
        input_params=feature_map.parameters,
        weight_params=ansatz.parameters,
        input_gradients=True,
        **options,
    )
    output_layer = torch.nn.Linear(*network.output_shape, 2)
    model = torch.nn.Sequential(torch.nn.Linear(8, qubits), connector_class(network), output_layer)
    optimizer = torch.optim.Adam(model.parameters())
    inputs, labels = torch.rand(rows, 8), torch.randint(2, (rows,))

    def run_step():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        return [parameter.grad for parameter in model.parameters()]

    return run_step


def time_steps(name, qubits, rows, seconds, sampled_rows=None, **options):
    sampled_rows = sampled_rows or rows
    stock = build_training_step(
        name, neural_networks, connectors.TorchConnector, qubits, sampled_rows, **options
    )
    check = build_training_step(name, qh, qh.TorchConnector, qubits, sampled_rows, **options)
    torch.testing.assert_close(check(), stock(), atol=1e-4, rtol=1e-3)
    drop_in = build_training_step(name, qh, qh.TorchConnector, qubits, rows, **options)
    return measure_median_seconds(stock, seconds) * rows / sampled_rows, measure_median_seconds(
        drop_in, seconds
    )


def time_kernel_matrices(name, qubits, rows, seconds, sampled_rows=None):
    sampled_rows = sampled_rows or rows
    inputs = np.random.default_rng(0).random((rows, qubits))
    stock, drop_in = (
        kernel_class(feature_map=zz_feature_map(qubits))
        for kernel_class in (getattr(kernels, name), qh.FidelityQuantumKernel)
    )
    np.testing.assert_allclose(drop_in.evaluate(inputs[:4]), stock.evaluate(inputs[:4]), atol=1e-9)
    stock_seconds = measure_median_seconds(lambda: stock.evaluate(inputs[:sampled_rows]), seconds)
    scale = rows * (rows - 1) / (sampled_rows * (sampled_rows - 1))
    return stock_seconds * scale, measure_median_seconds(lambda: drop_in.evaluate(inputs), seconds)


# The function, the stock class, its sizes as (qubits, rows), and further arguments.
CASES = {
    "EstimatorQNN step": (time_steps, "EstimatorQNN", [(2, 32), (4, 32), (6, 16)], {}),
    "SamplerQNN step": (time_steps, "SamplerQNN", [(2, 32), (4, 32), (7, 16)], {"sampled_rows": 2}),
    "SamplerQNN step, parity": (time_steps, "SamplerQNN", [(5, 32)], PARITY | {"sampled_rows": 2}),
    "FidelityQuantumKernel": (
        time_kernel_matrices,
        "FidelityQuantumKernel",
        [(2, 40), (5, 100), (10, 100)],
        {"sampled_rows": 4},
    ),
    "FidelityStatevectorKernel": (
        time_kernel_matrices,
        "FidelityStatevectorKernel",
        [(3, 400), (8, 400), (12, 400)],
        {},
    ),
}


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="One tiny size of each, to see that it runs.")
@format_option
def main(quick, output_format):
    records = []
    for case, (time_case, name, sizes, options) in CASES.items():
        for qubits, rows in [(2, 4)] if quick else sizes:
            stock_seconds, qhybrid_seconds = time_case(
                name, qubits, rows, 0 if quick else 1, **options
            )
            timings = {"stock_ms": 1e3 * stock_seconds, "qhybrid_ms": 1e3 * qhybrid_seconds}
            labels = {"case": case, "qubits": qubits, "rows": rows}
            records.append(labels | timings | {"speedup": stock_seconds / qhybrid_seconds})
    print_records(records, output_format, title="From the import alone")


if __name__ == "__main__":
    main()
