import json
from contextlib import suppress

import numpy as np
import pytest
import torch
from pydantic import create_model

from qhybrid.experiments.result_store import ResultStore
from qhybrid.studies import Runner, Shared, Trial, derive_seed, named
from qhybrid.training import TrainingSpec
from tests.experiments.sample_trials import (
    compute_sum,
    create_product_trials,
    echo_arguments,
    overwrite_array,
    raise_error,
)


def stack_values(results):
    return np.array([result["values"] for result in results])


def test_key_depends_only_on_content():
    array = np.random.default_rng(0).normal(size=(500, 4))
    perturbed = array.copy()
    perturbed[250, 2] += 1e-9
    key = Trial(echo_arguments, {"a": 1, "x": array}).key
    assert (
        Trial(echo_arguments, {"x": Shared(np.asfortranarray(array)), "a": np.int64(1)}, 9).key
        == key
    )
    others = [
        Trial(echo_arguments, {"a": 1, "x": perturbed}),
        Trial(echo_arguments, {"a": 1, "x": array.reshape(4, 500)}),
        Trial(echo_arguments, {"a": 1, "x": array.view(np.int64)}),
        Trial(echo_arguments, {"a": 2, "x": array}),
        Trial(echo_arguments, {"a": TrainingSpec(), "x": array}),
        Trial(echo_arguments, {"a": TrainingSpec(epochs=2), "x": array}),
        Trial(echo_arguments, {"a": 1, "x": array}, version=2),
        Trial(raise_error, {"a": 1, "x": array}),
    ]
    assert len({key, *(trial.key for trial in others)}) == 1 + len(others)


@named("tests.experiments.sample_trials.echo_arguments")
def fail_if_called(values):
    raise AssertionError("a stored trial ran again")


def test_named_function_reuses_results_after_move(tmp_path):
    with Runner(tmp_path) as runner:
        runner.run([Trial(echo_arguments, {"values": np.ones(3)})])
        (result,) = runner.run([Trial(fail_if_called, {"values": np.ones(3)})])
    assert result["values"].tolist() == [1, 1, 1]


def describe_settings(settings):
    return {"rate": settings.rate, "fields": len(dict(settings))}


def test_added_default_reuses_result_and_changed_default_invalidates_it(tmp_path):
    def create_trial(**defaults):
        fields = {name: (float, value) for name, value in defaults.items()}
        return Trial(describe_settings, {"settings": create_model("Settings", **fields)()})

    with Runner(tmp_path) as runner:
        runner.run([create_trial(rate=0.1)])
        assert runner.run([create_trial(rate=0.1, decay=0)]) == [{"rate": 0.1, "fields": 1}]
        results = runner.run([create_trial(rate=0.2), create_trial(rate=0.3)])
        assert [result["rate"] for result in results] == [0.2, 0.3]


def test_derived_seeds_differ_and_fit_32_bits():
    seeds = {derive_seed(seed, name) for seed in range(50) for name in ("a", "b")}
    assert len(seeds) == 100
    assert max(seeds) < 2**32


def test_lambda_and_nested_array_are_rejected():
    with pytest.raises(ValueError, match="top-level function"):
        Trial(lambda: {}, {})
    with pytest.raises(ValueError, match="each array as a separate argument"), Runner() as runner:
        runner.run([Trial(echo_arguments, {"nested": [np.zeros(2)]})])


def test_array_arguments_are_copied_and_read_only():
    array = np.zeros(3)
    trial = Trial(echo_arguments, {"array": array})
    array[0] = 5
    with Runner() as runner:
        assert runner.run([trial])[0]["array"].tolist() == [0, 0, 0]
        with pytest.raises(ValueError, match="read-only"):
            runner.run([Trial(overwrite_array, {"array": array})])


def test_stored_results_preserve_values_and_dtypes():
    array = np.arange(6, dtype=np.float32).reshape(2, 3) / 7
    settings = {"third": 1 / 3, "nested": {"list": [1, None, "é"]}}
    with Runner() as runner:
        (result,) = runner.run([Trial(echo_arguments, {"x": array, **settings})])
    np.testing.assert_array_equal(result.pop("x"), array, strict=True)
    assert result == settings


def test_resumed_run_skips_completed_trials(tmp_path):
    log, statuses = tmp_path / "log", []
    trials = create_product_trials(6, log_path=str(log))

    def raise_interrupt(status):
        if status.done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Runner(tmp_path, on_progress=raise_interrupt) as runner:
        runner.run(trials)
    with Runner(tmp_path, on_progress=statuses.append) as runner:
        results = runner.run(trials + trials[:1])
    assert log.read_text().split() == list("012345")
    assert [status[1:4] for status in statuses] == [(4, 6, 4), (5, 6, 4), (6, 6, 4)]
    assert statuses[0].seconds_left > statuses[-1].seconds_left == 0
    vectors = [np.random.default_rng(seed).normal(size=40) for seed in [*range(6), 0]]
    np.testing.assert_allclose(stack_values(results), vectors @ trials[0].data["matrix"].array.T)


@pytest.mark.parametrize("suffix", ["json", "npz"])
def test_truncated_result_is_recomputed(tmp_path, caplog, suffix):
    with Runner(tmp_path) as runner:
        before = runner.run(create_product_trials(1))
        (path,) = tmp_path.glob(f"trials/*.{suffix}")
        path.write_bytes(path.read_bytes()[:100])
        np.testing.assert_array_equal(
            stack_values(runner.run(create_product_trials(1))), stack_values(before)
        )
    assert "damaged" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["json", "npz"])
def test_bit_flip_never_returns_wrong_values(tmp_path, suffix):
    trial = Trial(compute_sum, {"values": np.arange(700.0)})
    with Runner(tmp_path) as runner:
        runner.run([trial])
    (path,) = tmp_path.glob(f"trials/*.{suffix}")
    content, store, detected_count = path.read_bytes(), ResultStore(path.parent), 0
    for offset in [*range(300), *range(len(content) - 300, len(content))]:
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        with suppress(ValueError):  # The format number changed.
            if outcome := store.read(trial):
                assert outcome.result["sum"] == 699 * 350
                np.testing.assert_array_equal(outcome.result["values"], np.arange(700.0))
            detected_count += outcome is None
    assert detected_count > 300


def test_unknown_format_is_rejected_and_not_overwritten(tmp_path):
    with Runner(tmp_path) as runner:
        runner.run(create_product_trials(1))
        (path,) = tmp_path.glob("trials/*.json")
        path.write_text(json.dumps({"format": 3}))
        with pytest.raises(ValueError, match="has format 3"):
            runner.run(create_product_trials(1))
    assert json.loads(path.read_text()) == {"format": 3}


def test_trial_uses_one_thread_and_restores_thread_count():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with Runner() as runner:
            assert runner.run(create_product_trials(1))[0]["threads"] == 1
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


@pytest.mark.slow
def test_dead_worker_raises_and_next_round_succeeds(tmp_path):
    (kill_file := tmp_path / "kill").touch()
    trials = create_product_trials(6, killed_seed=3, kill_file=str(kill_file))
    with Runner(tmp_path, workers=2) as runner:
        with pytest.raises(RuntimeError, match="worker process died"):
            runner.run(trials)
        results = runner.run(trials)
        with pytest.raises(ValueError, match="no good"):
            runner.run([Trial(raise_error, {"reason": "no good"})])
    with Runner() as runner:
        np.testing.assert_array_equal(stack_values(results), stack_values(runner.run(trials)))


@pytest.mark.slow
def test_invalid_scheduler_arguments_are_rejected(tmp_path):
    missing = str(tmp_path / "scheduler.json")
    with pytest.raises(ValueError, match="either workers or a scheduler"):
        Runner(workers=2, scheduler=missing)
    with pytest.raises(OSError, match="does not exist"), Runner(scheduler=missing) as runner:
        runner.run(create_product_trials(1))
