"""The manual's code blocks and the examples run as written, each page in an empty directory."""

import re
import runpy
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner

from qhybrid.cli.main import main

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
# Blocks fenced as py or sh need an account, a GPU or the reader's files, and are not run.
CODE_BLOCK = re.compile(r"^ *```(python|console)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
TEXT_BLOCK = re.compile(r"^```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in sorted(ROOT.glob("docs/**/*.md"))
    if CODE_BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_code_blocks(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in CODE_BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            # Blank lines make a traceback show the page's line numbers.
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + dedent(code), page, "exec"), namespace)
            continue
        for arguments in re.findall(r"^\$ qhybrid (.*)", code, re.MULTILINE):
            # A comparison trains dozens of networks, and no page asserts their scores.
            arguments = re.sub(r"^(compare .*--epochs) \d+", r"\1 2", arguments)
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output


def test_readme_example_prints_documented_output(capsys):
    run_code_blocks(README)
    (expected,) = TEXT_BLOCK.findall(README.read_text(encoding="utf-8"))
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_page_code_blocks_run_in_order(page):
    run_code_blocks(page)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs_and_prints_result(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(r"\d\.\d{3}", capsys.readouterr().out)
