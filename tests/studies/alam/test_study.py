import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from qhybrid.cli.main import main
from qhybrid.data import Dataset, Schema, Split
from qhybrid.experiments.verdicts import to_claims
from qhybrid.studies.alam import QUICK, AlamSpec, claims, networks, tasks, trials
from qhybrid.studies.alam.published import METRICS, PUBLISHED
from qhybrid.studies.alam.rows import ResultRow, ResultTable, compute_published_mean
from qhybrid.training import fit


def invoke_study(output_directory, *options):
    command = ["study", "alam", f"--out={output_directory}", "--format=json", *options]
    return CliRunner().invoke(main, command)


@pytest.mark.slow
def test_quick_preset_learns_and_writes_files(tmp_path):
    table = json.loads(
        invoke_study(
            tmp_path, "--quick", "--tables=1,2", "--dimensions=10", "--autoencoder-epochs=15"
        ).stdout
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["format"], results["table"]) == (1, table)
    assert len(results["details"]["runs"]) == 3 * (2 * 4 + 2)
    means = {row["model"]: row["validation_accuracy"] for row in table if row["set"] == "mean"}
    assert means["trainable"] > max(0.85, means["trainable-2pi"])
    assert means["autoencoder-10"] > 0.75
    assert {row["published"] for row in table} == {None}
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == len(list(tmp_path.glob("figures/*.png"))) == 4


@pytest.mark.slow
def test_study_runs_on_directory_of_color_images(tmp_path):
    generator = np.random.default_rng(0)
    for name, min_intensity in [("R&D $^$", 0), ("light", 180)]:
        (class_directory := tmp_path / "images" / name).mkdir(parents=True)
        for index in range(6):
            pixels = generator.integers(
                min_intensity, min_intensity + 60, (40, 22, 3), dtype=np.uint8
            )
            Image.fromarray(pixels).save(class_directory / f"{index}.png")
    options = ["--seeds=1", "--epochs=2", "--autoencoder-epochs=1", "--dimensions=3"]
    data = [f"--data={tmp_path / 'images'}", "--sets=R&D $^$+light", "--filters=frozen"]
    table = json.loads(invoke_study(tmp_path, *data, *options).stdout)
    assert [row["model"] for row in table] == ["frozen", "autoencoder-3", "pca-3", "autoencoder-3"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "R&amp;D $^$+light" in page
    assert "28x22 grey" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sets=mnist179", "did you mean 'mnist_179'"),
        ("--quick --sets=1+x", "no class 'x'"),
        ("--quick --sets=1", "two classes"),
        ("--quick --samples=8", "10 classes need 20"),
        ("--quick --tables=4", "tables"),
        ("--quick --dimensions=40", "16"),
        ("--quick --mnist-dir=here", "do not apply"),
        ("--data=iris", "needs images"),
    ],
)
def test_invalid_options_give_one_line_error(tmp_path, options, message):
    result = invoke_study(tmp_path, *options.split())
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]


def test_validation_images_are_excluded_from_training(monkeypatch):
    def create_numbered_images(start, count):
        images = np.arange(start, start + count).reshape(-1, 1, 1, 1)
        return Dataset(images, np.arange(count) % 10, Schema(labels=tuple(range(10))))

    split = Split(create_numbered_images(0, 500), create_numbered_images(500, 10_000))
    custom_tasks = [
        task for table_tasks in tasks.load_tasks(QUICK).values() for task in table_tasks
    ]
    monkeypatch.setattr(tasks, "load_split", lambda spec: split)
    paper_tasks = tasks.load_tasks(AlamSpec())
    for task in [*custom_tasks, *paper_tasks[1], *paper_tasks[3]]:
        images = task.source.pool.inputs[task.indices]
        training_images = [*task.source.reducer_images, *images[: task.num_training]]
        assert not {image.tobytes() for image in training_images} & {
            image.tobytes() for image in images[task.num_training :]
        }

    first = paper_tasks[1][0]
    assert (
        first.source.pool.targets[first.indices].tolist() == np.repeat([1, 7, 9] * 2, 200).tolist()
    )
    assert (first.num_training, paper_tasks[3][0].num_training) == (600, 2000)
    (narrowed,) = tasks.load_tasks(AlamSpec(tables=(2,), sets=("Fashion_345",)))[2]
    np.testing.assert_array_equal(narrowed.indices, paper_tasks[1][4].indices)


def test_filters_differ_only_in_trainable_parameters():
    trainable, frozen, classical = (
        networks.build_filter_network(kind, (1, 14, 14), 3, seed=4)
        for kind in ("trainable", "frozen", "classical")
    )
    images = torch.linspace(0, 1, 2 * 196).reshape(2, 1, 14, 14)
    torch.testing.assert_close(trainable(images), frozen(images))
    counts = [
        sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
        for model in (trainable, frozen, classical)
    ]
    assert counts == [411 + 24, 411, 411]


def test_batched_restart_equals_separate_training():
    codes = np.random.default_rng(0).normal(size=(90, 5)).astype(np.float32)
    targets = (codes[:, 0] > 0).astype(int)
    training = AlamSpec(epochs=2).training(2)
    history = trials.train_classifier(codes, targets, 60, training, [7, 8])

    angles, model = codes / np.abs(codes[:60]).max(0), networks.build_classifier(5, 2, 8)
    fit(model, angles[:60], targets[:60], training.model_copy(update={"seed": 8}))
    logits = model(torch.tensor(angles[60:]))
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(targets[60:])).item()
    assert history["validation_loss"][-1, 1] == pytest.approx(loss, rel=1e-4)


def test_pca_reconstruction_error_matches_scikit_learn():
    images = (load_digits().images[:300, None] / 16).astype(np.float32)
    rows = images.reshape(300, -1)
    pca = PCA(5).fit(rows[:200])
    error = np.square(pca.inverse_transform(pca.transform(rows)) - rows).mean()
    result = trials.reduce_by_pca(images[:200], images, 5, seed=0)
    assert result["squared_error"] == pytest.approx(error, rel=1e-3)


def test_execution_counts_match_shift_rules():
    counts = networks.count_executions(networks.get_circuit(), 16, 6000, trainable=True)
    assert counts["per_image_paper_rule"] == 16 * (1 + 2 * 24)
    assert counts["training_exact_rule"] == 6000 * 16 * (1 + 2 * 12 + 4 * 12)
    assert [networks.get_circuit(size).num_weights for size in (5, 10)] == [60, 60]


@pytest.mark.parametrize(
    ("table", "better", "worse", "percentages"),
    [
        (1, "trainable", "frozen", [-15.98, -7.49, 3.46, 3.32]),
        (2, "autoencoder-10", "autoencoder-5", [-29.85, -23.23, 2.08, 4.68]),
    ],
)
def test_published_tables_reproduce_gains_stated_in_paper(table, better, worse, percentages):
    ratios = [
        compute_published_mean(table, better, metric) / compute_published_mean(table, worse, metric)
        for metric in METRICS
    ]
    assert 100 * (np.array(ratios) - 1) == pytest.approx(percentages, abs=0.02)


def judge_published_results(swap=None, noise_std=0.001, seed_count=5):
    """Return the verdicts on the paper's values plus noise, with the models in `swap` exchanged."""
    generator, rows = np.random.default_rng(0), []
    for (table, name, model), published in PUBLISHED.items():
        values = PUBLISHED[table, name, (swap or {}).get(model, model)]
        history = {
            metric: generator.normal(values[metric], noise_std, (1, seed_count))
            for metric in METRICS
        }
        rows.append(ResultRow(table, name, model, history, published, chance_accuracy=1 / 3))
    tables = {
        number: ResultTable([row for row in rows if row.table == number]) for number in (1, 2, 3)
    }
    return [claim.verdict for claim in to_claims(claims.judge_claims(AlamSpec(), tables, []))]


def test_verdicts_on_published_and_modified_results():
    # The results have no classical baseline and no execution counts.
    assert judge_published_results() == [
        *["holds"] * 5,
        "untested",
        "holds",
        "untested",
        *["holds"] * 3,
    ]
    swapped = judge_published_results({"trainable": "frozen", "frozen": "trainable"})
    assert [swapped[index] for index in (0, 1, 3, 8)] == ["fails", "holds", "partly", "fails"]
    assert judge_published_results(seed_count=1)[:3] == ["unclear"] * 3
    assert judge_published_results({"frozen": "trainable"}, noise_std=0)[0] == "unclear"
