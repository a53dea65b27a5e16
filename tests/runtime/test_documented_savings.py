"""The savings that the documentation promises, at a size that is quick to run."""

import pytest

import qhybrid as qh
from benchmarks import hardware
from qhybrid.devices.calibration import Chip, drifted
from qhybrid.devices.catalog import get_device

pytestmark = pytest.mark.slow


def test_training_step_uses_hundredth_of_stock_executions():
    layer, inputs = hardware.build_quanv4(49)
    stock_per_row = hardware.count_stock_executions(layer.qnn, inputs[:1])
    assert stock_per_row == 292 * hardware.SHOTS
    qpu = qh.Runtime("fake_fez", shots=hardware.SHOTS)
    with qh.use_backend(layer, qpu):
        layer(inputs).square().sum().backward()
    assert 100 * qpu.usage.executions <= 49 * stock_per_row


def test_default_mitigation_approaches_fitted_factors_under_doubled_errors():
    device = get_device("fake_fez")
    drifted_device = drifted(device, Chip.of(device).scaled(2))
    errors = hardware.measure_mitigation_errors(
        qh.circuits.sel(3, 2), (0, 3), drifted_device, rows=100
    )
    assert errors["ratio"] < 1.25
    assert errors["default"] < 0.6 * errors["none"]


def test_packing_error_is_within_half_of_best_tile_error():
    (record,) = hardware.measure_packing_error(rows=280, shot_counts=[hardware.SHOTS])
    assert 1 < record["ratio"] <= 1.5
