"""Self-contained HTML reports of text, tables, figures and verdicts. All text is escaped."""

import base64
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from qhybrid.files.atomic import write_atomically
from qhybrid.files.csv_export import to_csv_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Verdict = Literal["holds", "partly", "fails", "unclear", "untested"]

_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLESHEET = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { line-height: 1.2 }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d0d7de }
figure { margin: 1.2rem 0; overflow-x: auto }
figcaption { color: #57606a; font-size: .9rem; margin: .3rem 0 }
img { max-width: 100% }
pre { background: #f6f8fa; padding: .7rem; white-space: pre-wrap }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #d0d7de; text-align: left;
  vertical-align: top }
th { background: #f6f8fa; vertical-align: bottom }
.number { text-align: right }
td.number { white-space: nowrap }
.holds, .partly, .fails, .unclear, .untested { font-weight: 600; white-space: nowrap }
.holds { color: #116329 } .fails { color: #b3121f } .partly, .unclear { color: #8a5a00 }
.untested { color: #57606a }
"""
_NUMERIC_PATTERN = re.compile(r"[-+\d][-+\d.,%±()e /]*")


@dataclass(frozen=True)
class Claim:
    """A statement, judged by the results.

    Attributes:
        statement: The claim, as a sentence.
        verdict: "holds", "partly", "fails", "unclear" or "untested".
        evidence: The supporting numbers, as text.
    """

    statement: str
    verdict: Verdict
    evidence: str


class Report:
    """An HTML document built from top to bottom, without external resources or scripts.

    A notebook displays it as the value of a cell.

    Attributes:
        title: The top-level heading.
        judged: All claims in the report.
        figures: The PNG bytes of each figure, by name.
    """

    def __init__(self, title: str) -> None:
        self.title = title
        self.judged: list[Claim] = []
        self.figures: dict[str, bytes] = {}
        self._elements = [_render_element("h1", title)]

    def heading(self, text: str, level: Literal[2, 3] = 2) -> None:
        """Append a heading.

        Args:
            text: The heading's text.
            level: 2 for a section, or 3 for a subsection.
        """
        self._elements.append(_render_element(f"h{level:d}", text))

    def text(self, text: str) -> None:
        """Append a paragraph.

        Args:
            text: The paragraph's text.
        """
        self._elements.append(_render_element("p", text))

    def code(self, text: str) -> None:
        """Append a preformatted block.

        Args:
            text: The content, whose spaces and line breaks are preserved.
        """
        self._elements.append(_render_element("pre", text))

    def bullets(self, items: Iterable[str]) -> None:
        """Append a bulleted list.

        Args:
            items: The text of each list item.
        """
        self._elements.append(f"<ul>{''.join(_render_element('li', item) for item in items)}</ul>")

    def table(
        self,
        records: Sequence[Mapping[str, Any]],
        caption: str = "",
        formats: Mapping[str, str] | None = None,
    ) -> None:
        """Append a table.

        Args:
            records: One record for each row. The keys are the column names.
            caption: The text above the table.
            formats: Format specifications by key, such as `".1%"`.
        """
        fields, *values = to_csv_rows(records)
        format_specs = [(formats or {}).get(field) for field in fields]
        texts = [list(map(_format_cell, row, format_specs)) for row in values]
        css_classes = [
            "number" if all(_NUMERIC_PATTERN.fullmatch(text) for text in column if text) else ""
            for column in zip(*texts, strict=True)
        ]
        headings = [field.replace("_", " ") for field in fields]
        rows = [
            _render_row("th", headings, css_classes),
            *(_render_row("td", row, css_classes) for row in texts),
        ]
        self._add_table(rows, caption)

    def claims(self, claims: Iterable[Claim]) -> None:
        """Append a table of claims, and add them to `judged`.

        Args:
            claims: The claims, with their verdicts and evidence.
        """
        rows = [_render_row("th", ["Claim", "Verdict", "Evidence"], ["", "", ""])]
        for claim in claims:
            self.judged.append(claim)
            cells = [claim.statement, claim.verdict, claim.evidence]
            rows.append(_render_row("td", cells, ["", claim.verdict, ""]))
        self._add_table(rows, "")

    def settings(self, settings: Mapping[str, Any]) -> None:
        """Append a section that lists settings.

        Args:
            settings: JSON values by name.
        """
        self.heading("Settings")
        lines = (
            f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()
        )
        self.code("\n".join(lines))

    def figure(self, figure: "Figure", name: str, caption: str) -> None:
        """Append a figure as an embedded PNG image.

        Args:
            figure: The Matplotlib figure. Escape user-supplied labels in it with `plain`.
            name: A unique file name stem, which `write_figures` uses.
            caption: The text below the figure.
        """
        if name in self.figures or not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(
                "name must be an unused file name of letters, digits, '_', '.' and '-', "
                f"got {name!r}"
            )
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
        self.figures[name] = buffer.getvalue()
        source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
        image = f'<img src="{source}" alt="{escape(caption)}">'
        self._elements.append(f"<figure>{image}{_render_element('figcaption', caption)}</figure>")

    def html(self) -> str:
        """Return the complete HTML document."""
        head = (
            '<meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">'
            f"{_render_element('title', self.title)}<style>{_STYLESHEET}</style>"
        )
        preamble = ["<!DOCTYPE html>", '<html lang="en">', f"<head>{head}</head>", "<body>"]
        return "\n".join([*preamble, *self._elements, "</body>", "</html>", ""])

    def _repr_html_(self) -> str:
        """Return an iframe for notebooks, which isolates the report's stylesheet."""
        style = "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self.html())}"></iframe>'

    def __repr__(self) -> str:
        return "\n".join(
            [self.title, *(f"{claim.verdict:>8}: {claim.statement}" for claim in self.judged)]
        )

    def write(self, path: str | Path) -> None:
        """Write the HTML document atomically.

        Args:
            path: The output file.
        """
        with write_atomically(path) as file:
            file.write(self.html().encode(errors="replace"))

    def write_figures(self, folder: str | Path) -> None:
        """Write each figure as a PNG file.

        Args:
            folder: The output directory.
        """
        for name, content in self.figures.items():
            with write_atomically(Path(folder, f"{name}.png")) as file:
                file.write(content)

    def _add_table(self, rows: list[str], caption: str) -> None:
        caption_element = _render_element("figcaption", caption) if caption else ""
        self._elements.append(f"<figure>{caption_element}<table>{''.join(rows)}</table></figure>")


def plain(label: object) -> str:
    """Escape a label so that Matplotlib does not parse it as mathtext.

    Args:
        label: Any object. It is converted with `str`.
    """
    return str(label).replace("$", r"\$")


def _render_element(tag: str, text: str, css_class: str = "") -> str:
    attribute = f' class="{escape(css_class)}"' if css_class else ""
    return f"<{tag}{attribute}>{escape(text)}</{tag}>"


def _render_row(cell_tag: str, texts: Sequence[str], css_classes: Sequence[str]) -> str:
    cells = (
        _render_element(cell_tag, text, css_class)
        for text, css_class in zip(texts, css_classes, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>\n"


def _format_cell(value: Any, format_spec: str | None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, Real):
        return "" if value is None else str(value)
    return format(value, format_spec or (",.0f" if abs(float(value)) >= 1000 else ".4g"))
