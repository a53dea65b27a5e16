"""The result tables of the Basilewitsch study."""

from qhybrid.experiments.records import Record, compute_mean, filter_records, group_records
from qhybrid.studies.basilewitsch.analysis import (
    DATASET_KEYS,
    LITERATURE_CIRCUITS,
    StudyResults,
    get_max_accuracy,
    select_random_circuits,
)


def build_summary_table(results: StudyResults) -> list[Record]:
    """Return a row for each data set, N and d, with the best and mean accuracy of both families."""
    rows = []
    for (data, size, dimension), records in group_records(results.networks, *DATASET_KEYS).items():
        literature = [record for record in records if record["family"] in LITERATURE_CIRCUITS]
        rows.append(
            {"method": 1, "data": data, "N": size, "d": dimension}
            | _summarize_families(
                filter_records(records, family="classical"), select_random_circuits(records)
            )
            | {"best_literature": round(get_max_accuracy(literature), 4) if literature else None}
        )
    for (data, size), records in group_records(results.convolutions, "data", "size").items():
        baseline = round(compute_mean(filter_records(records, family="dense")), 4)
        for kernel in group_records(filter_records(records, family="cnn"), "kernel"):
            families = (
                filter_records(records, kernel=kernel, family=family) for family in ("cnn", "qccnn")
            )
            rows.append(
                {"method": 2, "data": data, "N": size, "filter": f"{kernel}x{kernel}"}
                | _summarize_families(*families)
                | {"dense": baseline}
            )
    leading_fields = ("method", "data", "N", "d", "filter")
    fields = dict.fromkeys([*leading_fields, *(field for row in rows for field in row)])
    used_fields = [field for field in fields if any(field in row for row in rows)]
    return [{field: row.get(field) for field in used_fields} for row in rows]


def _summarize_families(classical: list[Record], quantum: list[Record]) -> Record:
    return {
        f"{name}_{family}": round(summarize(records), 4) if records else None
        for name, summarize in (("best", get_max_accuracy), ("mean", compute_mean))
        for family, records in (("classical", classical), ("quantum", quantum))
    }


def build_architecture_table(boundaries: list[Record]) -> list[Record]:
    """Describe the best networks at d = 2, which the paper's Fig. 1 draws as diagrams."""
    rows = []
    for boundary in boundaries:
        circuit = boundary["quantum"]
        (block,) = circuit["blocks"]
        gates = [block["rotation"], *filter(None, [block["entangler"]])]
        layer = f"{block['encoding_gate'].upper()}({circuit['encoding']}) {' '.join(gates).upper()}"
        rows.append(
            {
                "data": boundary["data"],
                "hidden_neurons": ", ".join(map(str, boundary["classical"]["hidden"])),
                "circuit": f"{'H, ' * circuit['hadamards']}{circuit['layers']} x [{layer}]",
                "observable": circuit["observable"],
            }
        )
    return rows


def build_convolution_table(convolutions: list[Record]) -> list[Record]:
    """Return a row for each model of method 2, with a column for each data set and N."""
    groups = group_records(
        convolutions, "family", "kernel", "layers", "bias", "entanglement"
    ).values()
    return [
        {"model": get_model_name(records[0]), "filter": records[0].get("kernel")}
        | {"layers": records[0].get("layers")}
        | {
            f"{record['data']}, N = {record['size']}": f"{record['accuracy']:.3f}"
            for record in records
        }
        for records in sorted(
            groups, key=lambda group: (group[0].get("kernel", 0), group[0]["family"])
        )
    ]


def get_model_name(record: Record) -> str:
    """Return the display name of a model of method 2, without its filter size and depth."""
    if record["family"] == "qccnn":
        kinds = {"none": "no entanglers", "circular": "circular", "all": "all-to-all"}
        return f"QCCNN, {kinds[record['entanglement']]}"
    if record["family"] == "cnn":
        return "CNN with biases" if record["bias"] else "CNN"
    return "Dense layer"
