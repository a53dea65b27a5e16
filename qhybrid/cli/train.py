"""`qhybrid train`."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qhybrid.cli.backends import add_backend_options, create_backend_spec
from qhybrid.cli.cost_confirmation import confirm_cost, resubmit_option, yes_option
from qhybrid.cli.output import (
    format_option,
    get_stderr_console,
    prefix_keys,
    print_notes,
    print_records,
)
from qhybrid.cli.progress import show_inference_progress
from qhybrid.cli.spec_options import add_spec_options, collect_overrides, config_argument
from qhybrid.cli.transpile_report import print_report

if TYPE_CHECKING:
    from qhybrid.gradients import Gradient
    from qhybrid.program.backend import Backend
    from qhybrid.runtime import Cost, Runtime
    from qhybrid.training import Evaluation, Run


@click.command("train")
@config_argument
@add_spec_options
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The run directory. Default: a new one under runs/.",
)
@click.option("--overwrite", is_flag=True, help="Replace the run in --out once this one ends.")
@click.option(
    "--check-on",
    metavar="DEVICE",
    type=str.lower,
    help="Afterwards transpile for a device model, such as fake_fez, and score under its noise.",
)
@click.option(
    "--check-samples",
    type=click.IntRange(min=1),
    default=50,
    show_default=True,
    help="Held-out samples for --check-on.",
)
@add_backend_options
@yes_option
@resubmit_option
@format_option
def command(
    config: Path | None,
    out: Path | None,
    overwrite: bool,
    check_on: str | None,
    check_samples: int,
    backend: dict[str, Any],
    yes: bool,
    resubmit_cancelled: bool,
    output_format: str,
    **options: Any,
) -> None:
    """Train a hybrid model and score it on held-out data.

    Settings come from the options and from CONFIG, a TOML file; the options win. After Ctrl-C or
    a crash, the same command resumes.
    """
    from qhybrid.files.run_directory import write_json
    from qhybrid.models import circuits_of
    from qhybrid.models.default_architecture import resolve_wide_circuit
    from qhybrid.runtime.execution.job_management import has_interrupted_fresh_run
    from qhybrid.spec import override, read_spec
    from qhybrid.storage import save
    from qhybrid.training import RunSpec
    from qhybrid.training.runs import run_directory as folder
    from qhybrid.training.runs.artifacts import write_results

    spec = override(
        read_spec(config, RunSpec) if config else RunSpec(), collect_overrides(**options)
    )
    backend_spec, seed = create_backend_spec(backend), spec.training.seed
    if overwrite and out is None:
        raise ValueError("--overwrite needs --out, to say which run to replace")
    if check_on:
        check_device_model(check_on, "--check-on")
    is_exact = backend_spec.backend == "engine" and not (backend_spec.noise or backend_spec.shots)
    if spec.training.gpu and not (is_exact and backend_spec.gradient in (None, "adjoint")):
        raise ValueError(
            "--gpu is for the exact engine, so it does not go with --backend, --noise, --shots "
            "or another --gradient"
        )
    target_device = (
        backend_spec.backend if backend_spec.is_device else backend_spec.noise or check_on
    )
    user_spec, spec = (
        spec,
        spec.model_copy(update={"model": resolve_wide_circuit(spec.model, target_device)}),
    )

    # Release 0.2.0 overwrote in place, so only the journal shows that such a run was interrupted.
    is_interrupted = (
        out is not None and overwrite and has_interrupted_fresh_run(backend_spec.run_dir or out)
    )
    with show_inference_progress("Reading the data and building the model"):
        restart = overwrite and not is_interrupted
        run, run_identity, out = folder.locate_run(
            spec, user_spec, backend_spec, out, restart=restart
        )
    overwrite = run_identity.is_staged(out) or (
        overwrite and not (is_interrupted and run_identity.can_resume(out))
    )
    if not circuits_of(run.model) and (check_on or not is_exact or backend_spec.gradient):
        raise ValueError(
            "the model is classical, so --backend, --noise, --shots, --gradient and --check-on "
            "do not apply"
        )
    if not overwrite:
        run_identity.check_directory(out)
        _check_no_paid_overwrite(out, backend_spec.run_dir or out)
    _print_run_summary(run)
    run_dir, directory = (
        backend_spec.run_dir or out,
        run_identity.get_write_directory(out, overwrite=overwrite),
    )
    checkpoint = directory / folder.CHECKPOINT_FILE
    # A fresh Runtime sets the old journal aside at its first request, before any checkpoint.
    fresh = overwrite and not (run_identity.is_staged(out) and checkpoint.exists())
    device = backend_spec.build_backend(
        seed, run_dir=run_dir, fresh=fresh, resubmit_cancelled=resubmit_cancelled
    )
    gradient = backend_spec.build_gradient(seed)
    prepare_journals = partial(_prepare_journals, out, run_dir if backend_spec.is_device else None)
    claim = run_identity.claim_directory(
        out, overwrite=overwrite, before_overwrite=prepare_journals
    )
    with confirm_cost(
        device, partial(_estimate_run_cost, run, gradient), claim, yes=yes
    ) as session:
        print_notes([f"{'Resuming' if checkpoint.exists() else 'Writing to'} {out}"])
        if out != run_identity.legacy_directory:
            settings = spec.model_dump(mode="json") | {"backend": backend_spec.identity()}
            write_json(directory / folder.SETTINGS_FILE, settings | {"used": run.settings_used()})
        with session:
            history, result = _fit_and_evaluate(run, device, gradient, checkpoint)
        save(run.model, directory / folder.MODEL_FILE)
        summary = _build_metrics(run, result, len(history)) | {
            "model": str(out / folder.MODEL_FILE)
        }
        details = {}
        if check_on:
            details["transpile_report"] = _report_transpilation(run, check_on, output_format)
            summary |= _score_on_device(run, check_on, check_samples)
        write_results(directory, run, history, result, summary | details)
        if overwrite and not (backend_spec.is_device and run_dir.resolve() == out.resolve()):
            _archive_journal(out)
    (out / folder.CHECKPOINT_FILE).unlink(missing_ok=True)
    record = {"data": Path(spec.data.source).name} | summary
    print_records([record], output_format, transpose=True)


def check_device_model(name: str, option: str) -> None:
    """Reject a real device, which would spend quota, and an unknown `name`."""
    from qhybrid.devices.catalog import get_device

    if not name.startswith("fake_"):
        raise ValueError(
            f"{option} takes a device model such as fake_fez, not {name!r}. "
            "For a real device, use qhybrid predict or qhybrid submit"
        )
    get_device(name)


def _check_no_paid_overwrite(out: Path, run_dir: Path) -> None:
    """Refuse to resume a run whose journal was replaced, since its jobs would be paid for again."""
    from qhybrid.files.run_directory import CHECKPOINT_FILE, STAGING_DIRECTORY, read_json
    from qhybrid.runtime.execution.job_management import has_interrupted_fresh_run
    from qhybrid.training.runs.backend_spec import BackendSpec
    from qhybrid.training.runs.run_directory import SETTINGS_FILE

    name = (
        read_json(out / STAGING_DIRECTORY / SETTINGS_FILE)
        .get("backend", {})
        .get("backend", "engine")
    )
    if not BackendSpec(backend=name).is_device:
        return
    if (out / STAGING_DIRECTORY / CHECKPOINT_FILE).exists() or has_interrupted_fresh_run(run_dir):
        raise FileExistsError(
            f"{out} holds an interrupted --overwrite that has submitted jobs. Repeat that command "
            "to finish it, or pass --overwrite to replace it"
        )


def _prepare_journals(out: Path, device_run_dir: Path | None) -> None:
    """Refuse to overwrite jobs in flight, and keep another overwrite's jobs out of the budget."""
    from qhybrid.runtime.execution.job_management import (
        archive_journal,
        check_no_jobs_in_flight,
        has_interrupted_fresh_run,
    )

    check_no_jobs_in_flight(out)
    if device_run_dir and has_interrupted_fresh_run(device_run_dir):
        archive_journal(device_run_dir)


def _archive_journal(out: Path) -> None:
    """Rename the journal of the run that was replaced, and leave no empty one."""
    from qhybrid.files.run_directory import JOURNAL_FILE
    from qhybrid.runtime.execution.job_management import archive_journal

    archive_journal(out)
    (out / JOURNAL_FILE).unlink(missing_ok=True)


def _print_run_summary(run: "Run") -> None:
    from qhybrid.models import circuits_of

    schema = run.model.schema
    shape = "x".join(map(str, schema.input_shape))
    task = f"{len(schema.labels)} classes" if schema.labels else f"regression on {schema.target}"
    role = "held out" if run.is_held_out else "to score"
    lines = [
        *run.notes,
        f"{len(run.train)} samples to train on and {len(run.test)} {role}, "
        f"of {shape} {'pixels' if schema.image_shape else 'features'}; {task}",
        *(f"Circuit: {qnn}" for qnn in circuits_of(run.model)),
    ]
    print_notes(lines)


def _estimate_run_cost(run: "Run", gradient: "Gradient | None", runtime: "Runtime") -> "Cost":
    from qhybrid.training.runs.hardware import estimate_inference_cost, estimate_training_cost

    scoring_cost = estimate_inference_cost(run.model, run.test.inputs, runtime)
    return estimate_training_cost(run, runtime, gradient) + scoring_cost


def _fit_and_evaluate(
    run: "Run", backend: "Backend | None", gradient: "Gradient | None", checkpoint: Path
) -> tuple[list[dict], "Evaluation"]:
    from qhybrid.cli.progress import show_training_progress
    from qhybrid.nn import use_backend
    from qhybrid.training import evaluate
    from qhybrid.training.runs.hardware import evaluate_on_backend, fit_on_backend

    with show_training_progress() as on_step:
        if backend is not None:
            return fit_on_backend(backend, gradient, run, checkpoint, on_step), evaluate_on_backend(
                backend, run
            )
        with use_backend(run.model, backend, gradient) if gradient else nullcontext():
            history = run.fit(checkpoint=checkpoint, validate=True, on_step=on_step)
            return history, evaluate(run.model, run.test)


def _build_metrics(run: "Run", result: "Evaluation", epochs: int) -> dict[str, Any]:
    from qhybrid.training.evaluation.metrics import compute_baseline_scores, compute_scores

    return {
        "training_samples": len(run.train),
        "test_samples": len(run.test),
        "held_out": run.is_held_out,
        "parameters": sum(p.numel() for p in run.model.parameters() if p.requires_grad),
        "epochs": epochs,
        "test_loss": result.loss,
        **prefix_keys("test", compute_scores(run.model, run.test, result.outputs)),
        **prefix_keys("guess", compute_baseline_scores(run.train, run.test)),
    }


def _report_transpilation(run: "Run", device: str, output_format: str) -> list[dict[str, Any]]:
    from qhybrid.models import circuits_of
    from qhybrid.transpile_report import transpile_report

    qnns = {f"circuit {n}": qnn for n, qnn in enumerate(circuits_of(run.model), 1)}
    with get_stderr_console().status(f"Transpiling for {device}"):
        records = transpile_report(qnns, [device])
    if output_format == "table":
        print_report(records, output_format)
    return records


def _score_on_device(run: "Run", name: str, num_samples: int) -> dict[str, Any]:
    """Score the same held-out samples exactly and under the noise of the device model `name`."""
    import numpy as np

    from qhybrid.models import infer
    from qhybrid.nn import use_backend
    from qhybrid.runtime import Runtime
    from qhybrid.training.evaluation.metrics import compute_scores

    seed = run.training.seed
    samples = run.test.take(np.random.default_rng(seed).permutation(len(run.test))[:num_samples])
    exact = compute_scores(run.model, samples, infer(run.model, samples.inputs))
    with (
        show_inference_progress(f"Running {len(samples)} samples on {name}"),
        use_backend(run.model, Runtime(name, seed=seed)),
    ):
        noisy = compute_scores(run.model, samples, infer(run.model, samples.inputs))
    metrics: dict[str, Any] = {"samples": len(samples)}
    for metric in exact:
        metrics |= {f"{metric}_exact": exact[metric], f"{metric}_on_{name}": noisy[metric]}
    return prefix_keys("checked", metrics)
