"""Command-line options that set the keys of a run's TOML file."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


class CommaList(click.ParamType):
    """An option's value such as `2,4,8`, as a list of the type `item`."""

    name = "A,B"

    def __init__(self, item: click.ParamType = click.STRING) -> None:
        self.item = item

    def convert(self, value: str, param: Any, ctx: Any) -> list[Any]:
        return [self.item(part.strip(), param, ctx) for part in value.split(",") if part.strip()]


class ImageSize(click.ParamType):
    """An option's value such as `28` or `24x32`, as height and width."""

    name = "HxW"

    def convert(self, value: str, param: Any, ctx: Any) -> list[str]:
        sides = value.lower().split("x")
        return sides * 2 if len(sides) == 1 else sides


_MODEL_KINDS = "quanv, qccnn, hybrid, qnn, or the classical cnn, mlp, linear, random-dense"

# For each option: the settings key that it sets, its type, and its help text.
OptionTable = dict[str, tuple[str, Any, str]]

RUN_OPTIONS: OptionTable = {
    "--data": (
        "data.source",
        str,
        "digits (default), iris, wine, breast-cancer, mnist, fashion-mnist; a directory of images "
        "by class; or CSV, TSV, XLSX, NPZ or IDX files.",
    ),
    "--data-dir": ("data.directory", str, "Where MNIST's files are. Default: $QHYBRID_DATA."),
    "--files": ("data.files", str, "Which files in a directory are samples, such as '*.jpg'."),
    "--labels": ("data.labels", str, "A table of image files and their targets."),
    "--target": ("data.target", str, "The column to predict; with no header, its position from 1."),
    "--above": ("data.above", float, "Make two classes of the target: up to this, and above."),
    "--group": (
        "data.group",
        str,
        "Samples that share this column's value are never split up. Identifiers, sub-directories, "
        "merged cells and copies are grouped too; none turns all grouping off.",
    ),
    "--task": ("data.task", str, "classification or regression. Default: as the target suggests."),
    "--ignore": ("data.ignore", CommaList(), "Columns to leave out."),
    "--keep": ("data.keep", CommaList(), "Columns to use, although they would be left out."),
    "--categorical": ("data.categorical", CommaList(), "Columns of numbers that are categories."),
    "--sheet": ("data.sheet", str, "The sheet of a workbook."),
    "--decimal": ("data.decimal", click.Choice(".,"), "The decimal mark, if it is ambiguous."),
    "--encoding": ("data.encoding", str, "A table's encoding, if not Unicode or Windows-1252."),
    "--image-size": ("data.image_size", ImageSize(), "Resize images to height x width."),
    "--grey": ("data.grey", bool, "Convert color images to grayscale."),
    "--classes": ("data.classes", CommaList(), "Use only these classes."),
    "--samples": ("data.samples", int, "Use only this many samples."),
    "--test-fraction": ("data.test_fraction", float, "The fraction held out. Default: 0.2."),
    "--model": (
        "model.kind",
        str,
        f"{_MODEL_KINDS}. Default: quanv for images, hybrid for tables.",
    ),
    "--from": ("model.file", str, "Continue training a saved model."),
    "--circuit": ("model.circuit", str, "A name such as bel:axis=x, or a QASM or QPY file."),
    "--inputs": ("model.inputs", str, "Which parameters of a circuit file are inputs: a,b*."),
    "--qubits": ("model.qubits", int, "The circuit's width."),
    "--layers": ("model.layers", int, "The circuit's depth."),
    "--frozen": ("model.frozen", bool, "Do not train the circuit."),
    "--kernel-size": ("model.kernel_size", int, "The side of a patch."),
    "--filters": ("model.filters", int, "Copies of the circuit, each with its own weights."),
    "--hidden": ("model.hidden", CommaList(), "Widths of the hidden dense layers."),
    "--reducer": ("model.reducer", str, "pca, autoencoder or pretrained."),
    "--backbone": (
        "model.backbone",
        str,
        "The pretrained reducer's hub name or directory. Default: facebook/dinov2-small.",
    ),
    "--components": ("model.components", int, "The number of features after reduction."),
    "--epochs": ("training.epochs", int, "Default: enough for 1,500 steps or more."),
    "--batch-size": ("training.batch_size", int, "Default: 50; for hybrid, up to 200."),
    "--learning-rate": ("training.learning_rate", float, "Default: 0.01; for hybrid, 0.03."),
    "--early-stopping/--no-early-stopping": (
        "training.early_stopping",
        bool,
        "Keep the best epoch. Default: from 2,000 samples, unless --epochs is given.",
    ),
    "--recall": ("training.recall", float, "The target recall of the rarest class, such as 0.95."),
    "--recall-class": ("training.recall_class", str, "Another class for --recall."),
    "--flip": ("training.flip", str, "Flip training images: horizontal, vertical or both."),
    "--shift": ("training.shift", int, "Shift training images by up to this many pixels."),
    "--gpu/--no-gpu": ("training.gpu", bool, "Train on a CUDA GPU."),
    "--seed": ("training.seed", int, "Seeds the split, the weights and the batches. Default: 0."),
}


def add_spec_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `RUN_OPTIONS` and `--set`. `command` passes their keywords to `collect_overrides`."""
    command = click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="KEY=VALUE",
        help="Set any key of the TOML file, such as model.stride=1.",
    )(command)
    return add_options(RUN_OPTIONS, command)


def add_options(table: OptionTable, command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of a `table` to a `command`, which receives None for those not given."""
    for flag, (key, value_type, help_text) in reversed(table.items()):
        type_arguments = {"is_flag": True} if value_type is bool else {"type": value_type}
        name = key.replace(".", "__")
        command = click.option(flag, name, default=None, help=help_text, **type_arguments)(command)
    return command


def collect_overrides(assignments: tuple[str, ...], **options: Any) -> dict[str, Any]:
    """Collect the dotted keys that the user set. Paths are relative to the working directory."""
    settings = {
        name.replace("__", "."): value for name, value in options.items() if value is not None
    }
    if "training.seed" in settings:
        settings["data.seed"] = settings["training.seed"]
    for assignment in assignments:
        key, separator, value = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise ValueError(f"--set takes KEY=VALUE, got {assignment!r}")
        try:
            settings[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:  # An unquoted string.
            settings[key] = value
    return settings


config_argument = click.argument(
    "config", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
