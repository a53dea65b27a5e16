"""One small job on a real device. Run it with QHYBRID_TEST_DEVICE=least_busy pytest -m ibm."""

import os

import pytest
from numpy.testing import assert_allclose

import qhybrid as qh
from qhybrid.program import lower
from tests.runtime.programs import compute_exact_values, sample_angles

DEVICE = os.environ.get("QHYBRID_TEST_DEVICE")


@pytest.mark.ibm
@pytest.mark.skipif(not DEVICE, reason="spends quota; set QHYBRID_TEST_DEVICE to run it")
def test_packed_rows_match_exact_values(tmp_path):
    program = lower(qh.circuits.sel(2, 1))
    angles = sample_angles(program, 20)
    qpu = qh.Runtime(DEVICE, shots=1000, budget_seconds=15, run_dir=tmp_path)
    assert_allclose(qpu.run(program, angles), compute_exact_values(program, angles), atol=0.3)
    assert qpu.usage.jobs == 1
