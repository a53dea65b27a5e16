"""The HTML report of the Basilewitsch study."""

from qhybrid.experiments.records import Record, filter_records
from qhybrid.experiments.report_layout import create_study_report
from qhybrid.experiments.verdicts import to_claims
from qhybrid.report import Report
from qhybrid.studies.basilewitsch import claims, figures, tables
from qhybrid.studies.basilewitsch.analysis import StudyResults, select_random_circuits
from qhybrid.studies.basilewitsch.data import DIGITS, HYPERCUBE, INDUSTRIAL
from qhybrid.studies.basilewitsch.settings import Settings

# The paper has no table of results, so these come from its text.
_PUBLISHED = {
    (1, HYPERCUBE): "classical near 1.00 at small d; quantum about 0.90 at most",
    (1, DIGITS): "both above 0.95",
    (1, INDUSTRIAL): "slats: both 0.60 to 0.75 at d = 2; quantum about 0.80 at d = 8",
    (2, DIGITS): "QCCNN near 1.00; CNN from 0.96",
    (2, INDUSTRIAL): "slats: both above 0.95 from N = 200",
}


def build_report(results: StudyResults, settings: Settings) -> Report:
    """Build the report of `results`, which were computed with `settings`."""
    has_all_models = settings.models >= 50 or not results.networks
    report = create_study_report(
        "Basilewitsch et al.: quantum and classical networks compared",
        "A rerun of arXiv:2411.19276, which has 50 models of each kind, 10 starts and 100 epochs. "
        f"Here, a model's accuracy is that on the validation data after {settings.epochs} epochs, "
        f"averaged over {settings.starts} starts. As in the paper, the best models are picked by "
        "this same number, which biases it upward. The paper's industrial images, of slats in "
        "laser cutters, are private; all images here except digits are substitutes.",
        results.notes,
        follows_paper=has_all_models and (settings.starts, settings.epochs) == (10, 100),
    )
    report.text(claims.DECISION_RULES)
    if results.networks:
        _add_networks(report, results)
    if results.convolutions:
        _add_convolutions(report, results.convolutions)
    report.settings(settings.model_dump(mode="json"))
    return report


def _add_summary(report: Report, results: StudyResults) -> None:
    roles = {record["data"]: record["role"] for record in results.networks + results.convolutions}
    rows, seen_sources = tables.build_summary_table(results), set()
    for row in rows:
        published = _PUBLISHED[row.pop("method"), roles[row["data"]]]
        row["published"] = "" if row["data"] in seen_sources else published
        seen_sources.add(row["data"])
    formats = {field: ".3f" for field in rows[0] if field not in ("N", "d")}
    report.table(rows, "Validation accuracy of the best and the mean model.", formats)


def _add_networks(report: Report, results: StudyResults) -> None:
    networks = results.networks
    report.heading("Method 1: random networks on reduced data")
    _add_summary(report, StudyResults(networks))
    circuits = filter_records(networks, family="quantum")
    trainable = select_random_circuits(networks)
    report.text(
        f"Of {len(circuits)} random circuits, {len(circuits) - len(trainable)} cannot depend on "
        "their input. As in the paper, the statistics leave those out."
    )
    report.claims(to_claims(claims.judge_network_claims(results)))
    if results.boundaries:
        caption = (
            "Fig. 1. What the best start of the best network learned at d = 2. Dots are training "
            "points, stars validation points, and the line is the decision boundary."
        )
        report.figure(figures.plot_boundaries(results.boundaries), "fig1-boundaries", caption)
        report.table(tables.build_architecture_table(results.boundaries), "The networks of Fig. 1.")
    caption = "Fig. 4 (a, b). Each start (small dots), each model (large) and the best (lines)."
    report.figure(figures.plot_distributions(networks), "fig4-distributions", caption)
    caption = "Fig. 4 (c to h). The variance of each model's accuracy over its starts."
    report.figure(figures.plot_network_variances(networks), "fig4-variances", caption)
    caption = "Fig. 5. The best random networks."
    report.figure(figures.plot_best_accuracies(networks), "fig5-best", caption)
    if trainable:
        caption = "Fig. 6. The literature circuits beside the random ones, averaged over N."
        report.figure(figures.plot_literature_circuits(networks), "fig6-literature", caption)
        caption = "Fig. 7. The random circuits' accuracy against their properties."
        report.figure(figures.plot_network_correlations(networks), "fig7-correlations", caption)
    if results.transfers:
        caption = (
            f"Fig. 8. The best three circuits of each data set at d = "
            f"{results.transfers[0]['dimension']}, trained on each, and placed among its own."
        )
        report.figure(figures.plot_transfer_scores(results.transfers), "fig8-transfer", caption)


def _add_convolutions(report: Report, models: list[Record]) -> None:
    report.heading("Method 2: convolutional networks on whole images")
    _add_summary(report, StudyResults(convolutions=models))
    report.claims(to_claims(claims.judge_convolution_claims(models)))
    caption = "Fig. 9. Each model's accuracy. Circles, squares and triangles are 1, 2 and 3 layers."
    report.figure(figures.plot_convolution_accuracies(models), "fig9-accuracy", caption)
    caption = "Fig. 10. Accuracy and cross-entropy against the variance over the starts."
    report.figure(figures.plot_convolution_variances(models), "fig10-variances", caption)
    caption = "Fig. 11. The QCCNNs' accuracy against the properties of their circuits."
    report.figure(figures.plot_convolution_correlations(models), "fig11-correlations", caption)
    caption = "Fig. 12. The trained gates' mean concurrence, and the fit of Eq. 20."
    report.figure(figures.plot_concurrence(models), "fig12-concurrence", caption)
    report.table(tables.build_convolution_table(models), "Validation accuracy of each model.")
