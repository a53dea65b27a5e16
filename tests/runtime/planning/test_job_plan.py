"""Tile assignment, and the splitting of requests into jobs."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qhybrid as qh
from qhybrid.devices.catalog import get_device
from qhybrid.program import lower
from qhybrid.runtime import Limits
from qhybrid.runtime.journal.request_keys import RunArguments
from qhybrid.runtime.planning.job_plan import JobPlan
from qhybrid.runtime.planning.tile_assignment import IDLE, assign_tiles
from tests.runtime.programs import COSINE, sample_angles

FEZ = get_device("fake_fez")


@pytest.mark.parametrize("seed", range(10))
def test_assignment_maps_rows_to_equal_rows_and_bundles_to_one_tile(seed):
    rng = np.random.default_rng(seed)
    angles, bundles = rng.integers(0, 2, (300, 1)).astype(float), rng.integers(0, 120, 300)
    rows, bases, source_rows, repeat_counts = assign_tiles(angles, bundles, 2, rng.integers(1, 40))
    assert_array_equal(angles[source_rows], angles)
    for basis in range(2):
        runs = np.bincount(rows[bases == basis], minlength=300)
        assert_array_equal(runs[source_rows], repeat_counts[source_rows])
        for bundle in np.unique(bundles):
            members = source_rows[bundles == bundle]
            assert (
                len({tuple(sorted(np.nonzero((rows == r) & (bases == basis))[1])) for r in members})
                == 1
            )


def test_duplicate_row_runs_square_root_of_multiplicity_times():
    angles = np.array([0.0] * 50 + [-0.0] * 50 + [1.0] * 3 + [2.0])[:, None]
    rows = assign_tiles(angles, None, 1, 30).rows
    assert sorted(angles[rows[rows != IDLE], 0]) == [0.0] * 10 + [1.0, 2.0]


def test_assignment_uses_fewest_tiles_for_minimum_circuit_count():
    assert assign_tiles(np.arange(31.0)[:, None], None, 1, 30).rows.shape == (2, 16)


def test_commuting_observables_share_their_shots():
    base = qh.circuits.sel(2, 1)

    def count_executions(observables):
        program = lower(qh.QNN(base.circuit, base.inputs, base.weights, observables))
        qpu = qh.Runtime("fake_manila", shots=10, pack=False, mitigation="none")
        return qpu.estimate(program, sample_angles(program, 1)).executions

    assert count_executions(["ZI", "IZ", "ZZ"]) == count_executions(["XI", "IY", "XY"]) == 10
    assert count_executions(["ZI", "XI"]) == 20


def test_twelve_thousand_rows_are_split_below_ten_million_executions():
    layout = qh.Runtime(FEZ, pack=False, mitigation="none").layout(COSINE)
    angles = np.linspace(0, np.pi, 12_000)[:, None]
    plan = JobPlan(RunArguments(COSINE, angles, None), layout, 1024, Limits())
    costs = [plan.estimate_cost(chunk).executions for chunk in plan.chunks]
    assert (len(costs), sum(costs)) == (2, 12_000 * 1024)
    assert max(costs) <= 10_000_000
    # Simulate an ideal device, whose fraction of ones is the probability rounded to the shots.
    for chunk in reversed(plan.chunks):
        ones = np.sin(angles[plan.assignment.rows[chunk, 0]] / 2) ** 2
        plan.process_result(chunk, np.arange(1024) < 1024 * ones, correct_readout=False)
    assert_allclose(plan.gather_values(), np.cos(angles), atol=2.1 / 1024)


@pytest.mark.parametrize(
    "limit",
    [
        {"result_bits": 1000},
        {"instructions_per_qubit": 900},
        {"job_seconds": 2.4},
        {"payload_bytes": 320},
    ],
)
def test_each_limit_splits_a_request(limit):
    limits = replace(Limits(), **limit)
    qpu = qh.Runtime("fake_manila", shots=100, pack=False, mitigation="none", limits=limits)
    cost = qpu.estimate(COSINE, sample_angles(COSINE, 40))
    assert cost.jobs in (3, 4)
    assert cost.executions == 4000


@pytest.mark.slow
def test_longer_repetition_delay_increases_estimate():
    def estimate_seconds(name):
        return qh.Runtime(name, shots=1000).estimate(COSINE, np.zeros((1, 1))).qpu_seconds

    assert estimate_seconds("fake_fez") == pytest.approx(2 + 2 * 0.35)
    assert estimate_seconds("fake_miami") == pytest.approx(2 + 2 * 4.1)
