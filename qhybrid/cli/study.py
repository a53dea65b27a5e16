"""`qhybrid study`: a command for each of the three papers."""

from functools import partial
from typing import Any

import click

from qhybrid.cli import spec_options
from qhybrid.cli.output import print_notes
from qhybrid.cli.spec_options import (
    CommaList,
    ImageSize,
    OptionTable,
    add_options,
    collect_overrides,
)
from qhybrid.cli.study_run import DIRECTORY_TYPE, StudyOptions, add_study_options

_INTEGER_LIST = CommaList(click.INT)
_STRING_LIST = CommaList()

_ALAM_OPTIONS: OptionTable = {
    "--tables": ("tables", _INTEGER_LIST, "Some of 1,2,3."),
    "--sets": (
        "sets",
        _STRING_LIST,
        "For Tables I and II: such as mnist_179; with --data, cat+dog.",
    ),
    "--filters": ("filters", _STRING_LIST, "Some of trainable,frozen,classical,trainable-2pi."),
    "--dimensions": ("dimensions", _INTEGER_LIST, "Default: 5,10. Table III takes the largest."),
    "--seeds": ("seeds", int, "Restarts of each model. Default: 5."),
    "--samples": ("samples", int, "Images in a set. Default: 1,200; in Table III 4,000."),
    "--epochs": ("epochs", int, "Default: 10 in Table I, 20 in the others."),
    "--autoencoder-epochs": ("autoencoder_epochs", int, "Default: 30."),
    "--reducer-samples": ("reducer_samples", int, "Maximum images for fitting a reducer."),
    "--mnist-dir": ("mnist_dir", DIRECTORY_TYPE, "MNIST's IDX files. Default: download them."),
    "--fashion-dir": ("fashion_dir", DIRECTORY_TYPE, "The same for Fashion-MNIST."),
    "--data": ("data.source", str, "Your images: a directory per class, or NPZ or IDX files."),
    "--image-size": ("data.image_size", int, "Resize --data to this side. Default: at most 28."),
}

_KASHIF_OPTIONS: OptionTable = {
    "--features": (
        "features",
        _INTEGER_LIST,
        "The levels. With --data: numbers of PCA components.",
    ),
    "--families": ("families", _STRING_LIST, "Some of classical, bel, sel."),
    "--widths": ("widths", _INTEGER_LIST, "Neurons in a hidden layer. Default: 2,4,6,8,10."),
    "--max-depth": ("max_depth", int, "Maximum hidden layers. Default: 3."),
    "--qubits": ("qubits", _INTEGER_LIST, "Widths of the circuits. Default: 3,4,5."),
    "--layers": ("layers", _INTEGER_LIST, "Depths of the circuits. Default: 1 to 10."),
    "--threshold": ("protocol.threshold", float, "The accuracy to reach. Default: 0.9."),
    "--runs": ("protocol.runs", int, "Runs over which a candidate is averaged. Default: 5."),
    "--repetitions": ("protocol.repetitions", int, "Times each search is done. Default: 5."),
    "--epochs": ("protocol.training.epochs", int, "Default: 100."),
    "--batch-size": ("protocol.training.batch_size", int, "Default: 8."),
    "--learning-rate": ("protocol.training.learning_rate", float, "Default: 0.001."),
    **{flag: row for flag, row in spec_options.RUN_OPTIONS.items() if row[0].startswith("data.")},
    "--data": ("data.source", str, "Data as for qhybrid train, in place of the spiral."),
}

_BASILEWITSCH_OPTIONS: OptionTable = {
    "--laptop": ("laptop", bool, "A part of the grid that tests every claim."),
    "--data-dir": ("data_dir", DIRECTORY_TYPE, "The directory of MNIST's IDX files."),
    "--classes": ("classes", _STRING_LIST, "Two of your directory's classes, if it has more."),
    "--image-size": ("image_size", ImageSize(), "Resize the images. For elpv-clear: 20x20."),
    "--methods": ("methods", _INTEGER_LIST, "1: random networks. 2: convolutional networks."),
    "--sizes": ("sizes", _INTEGER_LIST, "Values of N, for both methods; multiples of 10."),
    "--dimensions": ("dimensions", _INTEGER_LIST, "Method 1: values of d."),
    "--reducers": ("reducers", _STRING_LIST, "Method 1: pca, cae or both."),
    "--models": ("models", int, "Method 1: random networks of each kind. Default: 50."),
    "--max-qubits": ("max_qubits", int, "Method 1: cap the qubits, and run circuits at d > 8."),
    "--kernels": ("kernels", _INTEGER_LIST, "Method 2: filter sizes, 2, 3 or both."),
    "--layers": ("convolution_layers", _INTEGER_LIST, "Method 2: depths."),
    "--starts": ("starts", int, "Initial weights for each model. Default: 10."),
    "--epochs": ("epochs", int, "Default: 100."),
}
# Each of these settings takes the value of another option, if that is given.
_DEPENDENT_KEYS = {
    "quantum_sizes": "sizes",
    "convolution_sizes": "sizes",
    "industrial_kernels": "kernels",
}


@click.group("study")
def command() -> None:
    """Rerun one of the three papers' studies. The same command resumes after an interruption."""


def _collect_study_overrides(table: OptionTable, options: dict[str, Any]) -> dict[str, Any]:
    settings = collect_overrides((), **options)
    for flag, (key, *_) in table.items():
        if key in settings and key.startswith("data.") and "data.source" not in settings:
            raise click.UsageError(f"{flag} needs --data")
    return settings


@command.command("alam")
@partial(add_options, _ALAM_OPTIONS)
@add_study_options
def run_alam_study(study: StudyOptions, **options: Any) -> None:
    """Trainable filters and autoencoder + QNN, after Alam et al."""
    from qhybrid.spec import override
    from qhybrid.studies.alam import QUICK, AlamSpec, run

    settings = _collect_study_overrides(_ALAM_OPTIONS, options) | {"seed": study.seed}
    if (study.quick or "data.source" in settings) and {"mnist_dir", "fashion_dir"} & set(settings):
        raise ValueError("--mnist-dir and --fashion-dir do not apply with --data or --quick")
    if "data.source" in settings:
        settings = {"sets": None} | settings
    study.run(partial(run, override(QUICK if study.quick else AlamSpec(), settings)))


@command.command("kashif")
@partial(add_options, _KASHIF_OPTIONS)
@add_study_options
def run_kashif_study(study: StudyOptions, **options: Any) -> None:
    """The cheapest classical and hybrid networks that reach 90% (arXiv:2412.04991).

    With no options this is the paper's full study, on spirals of 10 to 110 features. Lists are
    written as 10,60,110.
    """
    from qhybrid.spec import make_spec, override
    from qhybrid.studies.kashif import QUICK, Settings, run

    settings = _collect_study_overrides(_KASHIF_OPTIONS, options) | {
        "protocol.training.seed": study.seed
    }
    if "data.source" in settings:
        settings = {"features": (), "data.seed": study.seed} | settings
    # Every key is explicit, so that changing one training key keeps the preset's others.
    preset = (QUICK if study.quick else Settings()).model_dump(exclude_none=True)
    findings = study.run(partial(run, override(make_spec(preset, Settings), settings)))
    for note in findings.details["notes"]:
        print_notes([note["note"]])


@command.command("basilewitsch")
@click.option(
    "--data",
    multiple=True,
    metavar="NAME|DIRECTORY",
    help="hypercube, mnist, digits, elpv-clear, elpv, or a directory with a sub-directory of "
    "images per class. Repeat it for several. Default: hypercube, mnist and elpv-clear.",
)
@partial(add_options, _BASILEWITSCH_OPTIONS)
@add_study_options
def run_basilewitsch_study(
    study: StudyOptions, laptop: bool, data: tuple[str, ...], **options: Any
) -> None:
    """Quantum against classical networks on images (arXiv:2411.19276).

    With no options this is the paper's whole grid. Lists are written as 2,4,8.
    """
    from qhybrid.files.version1.trials import BASILEWITSCH_PRESETS, collect_array_digests
    from qhybrid.spec import make_spec
    from qhybrid.studies.basilewitsch import PRESETS, Settings, run

    if laptop and study.quick:
        raise click.UsageError("choose --quick or --laptop, not both")
    name = "quick" if study.quick else "laptop" if laptop else "paper"
    preset = PRESETS[name]
    if name in BASILEWITSCH_PRESETS and collect_array_digests(study.out):
        print_notes([f"Release 0.1.0 began {study.out}, so its data and grid are kept."])
        preset = BASILEWITSCH_PRESETS[name]
    settings = collect_overrides((), data=data or None, seed=study.seed, **options)
    settings |= {
        key: settings[source_key]
        for key, source_key in _DEPENDENT_KEYS.items()
        if source_key in settings
    }
    study.run(partial(run, make_spec(preset | settings, Settings)))
