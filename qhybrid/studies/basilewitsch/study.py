"""The entry point of the Basilewitsch study."""

from qhybrid.studies import Findings, Runner
from qhybrid.studies.basilewitsch.analysis import StudyResults
from qhybrid.studies.basilewitsch.convolutions import compare_convolutions
from qhybrid.studies.basilewitsch.data import HYPERCUBE, ImageSet, load_images
from qhybrid.studies.basilewitsch.random_search import compare_random_networks
from qhybrid.studies.basilewitsch.report import build_report
from qhybrid.studies.basilewitsch.settings import Settings
from qhybrid.studies.basilewitsch.tables import build_summary_table


def run(settings: Settings, runner: Runner) -> Findings:
    """Run the study, and judge the paper's claims.

    Args:
        settings: The methods, data and models to run.
        runner: Executes the trials, and reuses those that it has stored.
    """
    sources = [source for source in dict.fromkeys(settings.data) if source != HYPERCUBE]
    if not sources and 1 not in settings.methods:
        raise ValueError(f"method 2 needs images, got data={list(settings.data)}")
    if settings.classes and set(sources) <= {"mnist", "digits", "elpv", "elpv-clear"}:
        raise ValueError(
            f"classes={list(settings.classes)} applies only to your own images, "
            f"got data={list(settings.data)}"
        )
    image_sets = [load_images(source, settings, runner.folder) for source in sources]
    if len({images.name for images in image_sets}) < len(image_sets):
        raise ValueError(f"the data sets need distinct names, got {', '.join(sources)}")

    results = StudyResults()
    if 1 in settings.methods:
        results = compare_random_networks(image_sets, settings, runner)
    if 2 in settings.methods:
        results.convolutions = compare_convolutions(image_sets, settings, runner)
    results.notes = [note for images in image_sets for note in _describe_images(images, settings)]
    details = {name: getattr(results, name) for name in ("networks", "transfers", "convolutions")}
    report = build_report(results, settings)
    return Findings(settings.model_dump(mode="json"), build_summary_table(results), report, details)


def _describe_images(images: ImageSet, settings: Settings) -> list[str]:
    height, width = images.pool.shape[2:]
    notes = [f"grey images of {height}x{width} pixels", *images.notes]
    sizes = {1: settings.sizes, 2: settings.convolution_sizes}
    if max(max(sizes[method]) for method in settings.methods) > images.split.size:
        notes.append(f"larger sizes were lowered to N = {images.split.size}, all that it allows")
    return [f"{images.name}: {note}" for note in notes]
