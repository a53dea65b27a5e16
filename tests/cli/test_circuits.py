import json

import pytest
from click.testing import CliRunner

from qhybrid import circuits
from qhybrid.cli.main import main


def invoke_circuits(*arguments):
    return CliRunner().invoke(main, ["circuits", *map(str, arguments)])


def test_list():
    records = json.loads(invoke_circuits("list", "--format", "json").stdout)
    assert [record["name"] for record in records] == circuits.names()
    assert records[-1]["options"]["layers"] == 2
    assert invoke_circuits().stdout == invoke_circuits("list").stdout
    assert "entanglement=all" in invoke_circuits("--format", "csv").stdout


def test_draw():
    drawing = invoke_circuits("draw", "bel", "--qubits", 2, "--layers", 1).stdout
    assert "Rx(x[1])" in drawing
    assert "Ry(w[1])" in drawing
    assert "w[2]" not in drawing


def test_describe():
    result = invoke_circuits(
        "describe",
        "sel",
        "sel:entangle=false",
        "sel:num_qubits=15",
        "--samples",
        200,
        "--format",
        "json",
    )
    full, separable, wide = json.loads(result.stdout)
    assert full["gates_by_type"] == {"rz": 12, "ry": 6, "cx": 6, "rx": 3}
    assert full["meyer_wallach"] > 0.5
    assert separable["meyer_wallach"] == 0
    assert separable["expressibility"] > full["expressibility"]
    assert "expressibility" not in wide
    assert "no descriptors above" in result.stderr


def test_export_overwrites_only_with_force(tmp_path):
    path = tmp_path / "sel.qasm"
    assert invoke_circuits("export", "sel", "--output", path).exit_code == 0
    assert "--force" in invoke_circuits("export", "bel", "--output", path).stderr
    assert path.read_text() == invoke_circuits("export", "sel").stdout
    assert invoke_circuits("export", "bel", "--output", path, "--force").exit_code == 0
    assert circuits.load(str(path)).num_weights == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["draw", "sell"], "Did you mean 'sel'"),
        (["draw", "sel", "-o", "layer=2"], "Did you mean 'layers'"),
        (["draw", "missing.qasm"], "No such file"),
        (["draw", "a.qasm", "--layers", 2], "not files: layers"),
        (["export", "sel", "bel"], "one circuit, got 2"),
    ],
)
def test_invalid_input_gives_one_line_error(arguments, message):
    result = invoke_circuits(*arguments)
    assert result.exit_code == 1
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
