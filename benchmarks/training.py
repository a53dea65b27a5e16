"""One epoch over MNIST, and one fit of the scikit-learn classifier on each small table."""

import click
from sklearn import datasets

import qhybrid as qh
from benchmarks.timing import measure_median_seconds
from qhybrid.cli.output import format_option, print_records
from qhybrid.spec import override
from qhybrid.training import RunSpec, prepare

MODELS = {"default (overlapping patches)": {}, "Alam's 4x4 patches": {"model.kernel_size": 4}}


def build_epoch_job(source, name):
    run = prepare(override(RunSpec(), {"data.source": source, "training.epochs": 1} | MODELS[name]))
    return f"epoch over {len(run.train):,} {source} images, {name}", run.fit


def build_classifier_job(name):
    rows, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    return f"QuantumClassifier().fit on {name}", lambda: qh.QuantumClassifier().fit(rows, labels)


@click.command()
@click.option("--data", default="mnist", help="MNIST is found through $QHYBRID_DATA.")
@format_option
def main(data, output_format):
    jobs = [build_epoch_job(data, name) for name in MODELS]
    jobs += map(build_classifier_job, ["iris", "wine", "breast_cancer"])
    records = []
    for name, job in jobs:
        job()
        records.append({"job": name, "seconds": measure_median_seconds(job)})
    print_records(records, output_format)


if __name__ == "__main__":
    main()
