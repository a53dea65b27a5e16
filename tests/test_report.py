import base64
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

from qhybrid.report import Claim, Report, plain

LABEL = '<b class="x">R&D</b> costs $5^ or \\$6'


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = {}, []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] = dict(attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_text_is_escaped_and_figures_are_embedded(tmp_path):
    figure, report = Figure(figsize=(1, 1)), Report(LABEL)
    figure.suptitle(plain(LABEL) + plain("$^$"))
    for add in (report.heading, report.text, report.code):
        add(LABEL)
    report.bullets([LABEL])
    report.table([{LABEL: LABEL}], LABEL)
    report.claims([Claim(LABEL, "holds", LABEL)])
    report.figure(figure, "one", LABEL)
    report.write(tmp_path / "page.html")
    report.write_figures(tmp_path)

    page = ParsedPage((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "b" not in page.tags
    assert page.texts.count(LABEL) == 12
    assert page.tags["img"]["alt"] == LABEL
    embedded = base64.b64decode(page.tags["img"]["src"].removeprefix("data:image/png;base64,"))
    assert embedded == (tmp_path / "one.png").read_bytes()
    assert embedded.startswith(b"\x89PNG")


def test_notebook_view_is_sandboxed_iframe():
    report = Report(LABEL)
    report.claims([Claim("It learns.", "holds", LABEL)])
    page = ParsedPage(report._repr_html_())
    assert list(page.tags) == ["iframe"]
    assert page.tags["iframe"]["srcdoc"] == report.html()
    assert page.tags["iframe"]["sandbox"] is None
    assert "holds: It learns." in repr(report)


def test_cells_are_formatted_by_type():
    report = Report("Title")
    record = {"share": 0.256, "count": np.int64(1234567), "loss": np.float32(1 / 3), "ok": True}
    report.table([record, {"later_field": "x"}], formats={"share": ".1%"})
    assert {"25.6%", "1,234,567", "0.3333", "yes", "later field"} < set(
        ParsedPage(report.html()).texts
    )


@pytest.mark.parametrize("name", ["taken", "a/b", ""])
def test_duplicate_or_invalid_figure_name_is_rejected(name):
    report = Report("Title")
    report.figure(Figure(figsize=(1, 1)), "taken", "")
    with pytest.raises(ValueError, match="file name"):
        report.figure(Figure(), name, "")
