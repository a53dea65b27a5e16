"""`qhybrid predict`."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qhybrid.cli.backends import add_backend_options, create_backend_spec
from qhybrid.cli.cost_confirmation import confirm_cost, resubmit_option, yes_option
from qhybrid.cli.output import format_option, print_notes, print_records
from qhybrid.cli.progress import show_inference_progress

if TYPE_CHECKING:
    import numpy as np

    from qhybrid.data import Samples
    from qhybrid.models import Predictor
    from qhybrid.runtime import Cost, Runtime


@click.command("predict")
@click.argument("model_file", type=click.Path(exists=True, path_type=Path))
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--probabilities", is_flag=True, help="Print the probability of every class.")
@click.option("--files", "glob", help="Which files of a directory are samples, such as '*.jpg'.")
@click.option("--encoding", help="A table's text encoding, if it is not UTF-8 or Western.")
@click.option("--sheet", help="The sheet of a workbook.")
@click.option("--decimal", type=click.Choice(".,"), help="The decimal mark, if it is ambiguous.")
@click.option("--seed", type=click.IntRange(min=0), help="Seeds simulated shots and noise.")
@add_backend_options
@yes_option
@resubmit_option
@format_option
def command(
    model_file: Path,
    files: tuple[Path, ...],
    probabilities: bool,
    glob: str | None,
    encoding: str | None,
    sheet: str | None,
    decimal: Any,
    seed: int | None,
    backend: dict[str, Any],
    yes: bool,
    resubmit_cancelled: bool,
    output_format: str,
) -> None:
    """Apply a saved model to images, directories of images, tables, NPZ or IDX files.

    MODEL_FILE is a model.qh, or the directory of the run that wrote it.
    """
    from qhybrid.data import DataSpec, read_unlabelled
    from qhybrid.models import infer
    from qhybrid.nn import use_backend
    from qhybrid.spec import make_spec
    from qhybrid.training import load_predictor
    from qhybrid.training.evaluation.predictions import build_prediction_records
    from qhybrid.training.runs import run_directory as folder

    backend_spec = create_backend_spec(backend)
    model = load_predictor(model_file / folder.MODEL_FILE if model_file.is_dir() else model_file)
    if probabilities and model.schema.labels is None:
        raise ValueError("--probabilities needs a classifier, but this model is a regression")
    reader_options = {"files": glob, "encoding": encoding, "sheet": sheet, "decimal": decimal}
    sample_sets = read_unlabelled(files, model.schema, make_spec(reader_options, DataSpec))
    print_notes(note for samples in sample_sets for note in samples.notes)
    names = [
        name
        for path, samples in zip(files, sample_sets, strict=True)
        for name in samples.names or (f"{path}[{index}]" for index in range(len(samples.inputs)))
    ]
    inputs, device = (
        _concatenate_inputs(sample_sets),
        backend_spec.build_backend(seed, resubmit_cancelled=resubmit_cancelled),
    )
    range_flags = _flag_out_of_range_features(model, inputs)
    with (
        confirm_cost(device, partial(_estimate_inference_cost, model, inputs), yes=yes) as session,
        session,
        use_backend(model, device) if device else nullcontext(),
        show_inference_progress(f"Running {len(names)} sample(s) on {backend_spec.backend}"),
    ):
        outputs = infer(model, inputs)
    rows = zip(
        names,
        build_prediction_records(model, outputs, every_class=probabilities),
        range_flags,
        strict=True,
    )
    records = [{"sample": name} | prediction | range_flag for name, prediction, range_flag in rows]
    if output_format == "table" and model.schema.labels:
        # A numeric label is text, so the table must not round it or group its digits.
        records = [record | {"prediction": str(record["prediction"])} for record in records]
    print_records(records, output_format)


def _estimate_inference_cost(
    model: "Predictor", inputs: "np.ndarray", runtime: "Runtime"
) -> "Cost":
    from qhybrid.training.runs.hardware import estimate_inference_cost

    return estimate_inference_cost(model, inputs, runtime)


def _concatenate_inputs(sample_sets: list["Samples"]) -> "np.ndarray":
    """Concatenate the inputs, so that a device receives them in one request."""
    import numpy as np

    from qhybrid.models import UnitPixels, infer

    arrays = [samples.inputs for samples in sample_sets]
    if len({array.dtype for array in arrays}) > 1:
        arrays = [infer(UnitPixels(), array) for array in arrays]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _flag_out_of_range_features(model: "Predictor", inputs: "np.ndarray") -> list[dict[str, str]]:
    """List for each sample the features that lie far outside the training range."""
    from qhybrid.models.input_ranges import find_out_of_range_features

    if model.ranges is None:
        return [{}] * len(inputs)
    features = find_out_of_range_features(inputs, model.ranges, model.schema)
    if count := sum(map(bool, features)):
        print_notes([f"{count} sample(s) lie far outside the training range, and are unreliable"])
    return [{"outside_training_range": ", ".join(names)} for names in features]
