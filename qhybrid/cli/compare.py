"""`qhybrid compare`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qhybrid.cli.output import format_option, get_stderr_console, print_notes
from qhybrid.cli.spec_options import (
    CommaList,
    OptionTable,
    add_options,
    add_spec_options,
    collect_overrides,
    config_argument,
)
from qhybrid.cli.study_run import DIRECTORY_TYPE, WORKER_COUNT_TYPE, StudyOptions
from qhybrid.cli.train import check_device_model

if TYPE_CHECKING:
    from qhybrid.studies import Findings, Runner

_MAX_DEFAULT_WORKERS = 4  # Each holds torch and a copy of the data.

_OPTIONS: OptionTable = {
    "--seeds": ("compare.seeds", int, "Training runs per model. Default: 5."),
    "--folds": ("compare.folds", int, "Cross-validate by group, in place of one split."),
    "--device": ("compare.device", str.lower, "A device model, or none. Default: fake_fez."),
    "--device-samples": ("compare.device_samples", int, "Samples to emulate. Default: 100."),
    "--shots": ("compare.shots", int, "Shots on the device. Default: 1024."),
    "--devices": ("compare.devices", CommaList(), "Further device models for the advice on shots."),
    "--advice-samples": (
        "compare.advice_samples",
        int,
        "Samples to simulate for the advice. Default: up to 1,000.",
    ),
    "--out": (
        "out",
        DIRECTORY_TYPE,
        "The output directory, also for resuming. Default: under runs/.",
    ),
    "--overwrite": ("overwrite", bool, "Replace another comparison's report in --out."),
    "--workers": (
        "workers",
        WORKER_COUNT_TYPE,
        f"Processes. Default: the cores, up to {_MAX_DEFAULT_WORKERS}.",
    ),
}


@click.command("compare")
@config_argument
@add_spec_options
@partial(add_options, _OPTIONS)
@format_option
def command(
    config: Path | None,
    out: Path | None,
    overwrite: bool,
    workers: int | None,
    output_format: str,
    **options: Any,
) -> None:
    """Test whether the quantum layer helps on your data.

    Trains the hybrid model beside a frozen circuit, a circuit without entanglement, a classical
    network of matched size and the classical models that suit the data, and writes an HTML report.
    After Ctrl-C or a crash, the same command resumes.
    """
    from joblib import cpu_count

    from qhybrid.comparison import ComparisonSpec
    from qhybrid.comparison.comparison import locate_comparison
    from qhybrid.files.fingerprint import compute_fingerprint
    from qhybrid.files.run_directory import RunIdentity
    from qhybrid.spec import override, read_spec

    if (device := options["compare__device"]) not in (None, "none"):
        check_device_model(device, "--device")
    file_spec = read_spec(config, ComparisonSpec) if config else ComparisonSpec()
    with get_stderr_console().status("Reading the data"):
        spec = override(file_spec, collect_overrides(**options))
        experiment, out, version1_directory = locate_comparison(spec, out)
    print_notes(experiment.notes)

    def run_experiment(runner: "Runner") -> "Findings":
        findings = experiment.run(runner)
        return findings.to_brief() if output_format == "table" else findings

    result_files = ("results.json", "report.html", "predictions.csv")
    run_identity = RunIdentity(
        compute_fingerprint(experiment), result_files, legacy_directory=version1_directory
    )
    study = StudyOptions(out, output_format, workers or min(cpu_count(), _MAX_DEFAULT_WORKERS))
    with run_identity.claim_directory(out, overwrite=overwrite):
        findings = study.run(
            run_experiment, run_identity.get_write_directory(out, overwrite=overwrite)
        )
    print_notes(findings.details["verdict"][0].values())
