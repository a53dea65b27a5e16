"""The return value of a study, and its output files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from qhybrid.files.atomic import write_atomically
from qhybrid.report import Report

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Findings:
    """The results of a study. A notebook displays its report.

    Attributes:
        settings: The settings of the run, as JSON values.
        table: The main results, which the command prints: flat records of JSON values.
        report: The HTML report, with its figures and claims.
        details: Additional tables by name, such as one with a record for each run.
    """

    settings: Mapping[str, Any]
    table: Sequence[Mapping[str, Any]]
    report: Report
    details: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict, repr=False)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def write(self, folder: str | Path) -> None:
        """Write results.json, report.html and figures/NAME.png.

        Args:
            folder: The output directory.
        """
        content = {
            "format": FORMAT_VERSION,
            "settings": self.settings,
            "table": self.table,
            "claims": [asdict(claim) for claim in self.report.judged],
            "details": self.details,
        }
        with write_atomically(Path(folder, "results.json")) as file:
            file.write(json.dumps(content, indent=1).encode())
        self.report.write(Path(folder, "report.html"))
        self.report.write_figures(Path(folder, "figures"))
