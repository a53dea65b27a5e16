import csv
import io
import json
import logging
import re
import warnings
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner
from rich.logging import RichHandler

from qhybrid.cli import circuits, progress
from qhybrid.cli.main import main
from qhybrid.cli.output import print_notes, print_records
from qhybrid.cli.terminal import LiteralConsole, escape_controls

NAME = "[red]\x1b]0;a\x07\x9b1m\r\u202e[/b]:smile:"
ESCAPED = r"[red]\x1b]0;a\x07\x9b1m\r\u202e[/b]:smile:"
RAW_CONTROL = re.compile("[\x07\x1b\x9b\r\u202e]")


def test_only_control_characters_are_escaped():
    assert escape_controls("é 猫 \\ a\u200db\n\udc9b") == "é 猫 \\ a\u200db\\n\\udc9b"


@pytest.mark.parametrize(("output_format", "count"), [("table", 4), ("csv", 3)])
def test_titles_headings_and_cells_are_literal(output_format, count, capsys):
    print_records([{NAME: NAME, "recall": {NAME: 1.0}}], output_format, title=NAME)
    assert capsys.readouterr().out.count(ESCAPED) == count


def test_a_note_stays_on_one_line(capsys):
    print_notes([f"{NAME}\nError: forged"])
    assert capsys.readouterr().err == f"{ESCAPED}\\nError: forged\n"


def test_bars_spinners_and_log_records_are_literal(monkeypatch):
    console = LiteralConsole(file=io.StringIO(), force_terminal=True, width=200)
    monkeypatch.setattr(progress, "get_stderr_console", lambda: console)
    with progress.show_inference_progress(f"bar {NAME}"):
        pass
    with console.status(f"spinner {NAME}"):
        pass
    RichHandler(console=console).emit(logging.makeLogRecord({"msg": "log \x1b]0;a"}))
    output = re.sub(r"\x1b\[[\d;]*m", "", console.file.getvalue())  # rich's own colors
    for expected in (r"bar [red]\x1b]0;a", f"spinner {ESCAPED}", r"log \x1b]"):
        assert expected in output
    assert "\x1b]0" not in output


def test_errors_warnings_and_usage_errors_are_literal(monkeypatch):
    def fail(**_):
        warnings.warn("class \x1b]0;a", stacklevel=1)
        raise ValueError("column \x1b]0;a")

    monkeypatch.setattr(circuits.command.commands["list"], "callback", fail)
    with warnings.catch_warnings(action="always"):
        result = CliRunner().invoke(main, ["circuits", "list"])
    assert result.stderr == "Warning: class \\x1b]0;a\nError: column \\x1b]0;a\n"
    assert r"\x1b]0;a" in CliRunner().invoke(main, ["circuits", "list", "\x1b]0;a"]).stderr


@pytest.mark.slow
def test_commands_escape_the_names_in_a_table_and_json_keeps_them(tmp_path):
    path, label = Path("f\x1b]0;a.csv"), "c\x1b]0;a"
    with chdir(tmp_path), path.open("w", buffering=1) as file:
        rows = [[index * 7 % 11 + index / 99, 1, (label, "b")[index % 2]] for index in range(30)]
        csv.writer(file).writerows([["x", "constant\x1b]0;a", "y"], *rows])
        train = ["train", "--data", str(path), "--target", "y", "--epochs", "1", "--out", "run"]
        predict = ["predict", "run", str(path), "--probabilities"]
        results = [
            CliRunner().invoke(main, arguments, catch_exceptions=False, color=True)
            for arguments in (train, predict, [*predict, "--format", "json"])
        ]
    for result in results:
        assert result.exit_code == 0, result.stderr
        assert not RAW_CONTROL.search(result.output)
    assert r"c\x1b]0;a" in results[0].stdout
    assert f"p({label})" in json.loads(results[2].stdout)[0]
