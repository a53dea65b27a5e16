import csv
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from qhybrid import circuits
from qhybrid.cli.main import main
from qhybrid.cli.transpile_report import print_report
from qhybrid.transpile_report import transpile_report


def invoke_report(*arguments):
    return CliRunner().invoke(main, ["transpile-report", "--seeds", "1", *map(str, arguments)])


def test_circuits_devices_and_levels_side_by_side():
    result = invoke_report(
        "sel",
        "bel:axis=x",
        "--layers",
        1,
        "-b",
        "fake_manila,fake_lima",
        "-O",
        0,
        "-O",
        2,
        "--format",
        "csv",
    )
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert [(row["circuit"], row["backend"], row["optimization_level"]) for row in rows] == [
        (circuit, device, level)
        for circuit in ("sel:layers=1", "bel:layers=1,axis=x")
        for device in ("fake_manila", "fake_lima")
        for level in "02"
    ]
    assert int(rows[0]["transpiled_gates"]) > int(rows[1]["transpiled_gates"])


def test_files_report_as_their_builder_does(tmp_path):
    source = "basilewitsch_filter:num_qubits=2,layers=1"
    paths = [tmp_path / "a.qasm", tmp_path / "a.qpy"]
    for path in paths:
        circuits.write(circuits.load(source), path)
    records = json.loads(
        invoke_report(source, *paths, "-b", "fake_manila", "--format", "json").stdout
    )
    assert [record.pop("circuit") for record in records] == [source, *map(str, paths)]
    assert records[0] == records[1] == records[2]


def test_print_report_is_the_commands_table(capsys):
    print_report(transpile_report({"bel": circuits.bel()}, ["fake_manila"]), "table")
    printed = capsys.readouterr().out
    assert "transpiled two qubit depth" in printed
    assert printed == invoke_report("bel", "-b", "fake_manila", "--seeds", 8).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sel", "-b", "fake_fes"], "fake_fez"),
        (["sel", "--qubits", 6, "-b", "fake_manila"], "6 qubits, but the device has 5"),
        (["sel", "-b", "fake_kyoto"], "marks every coupler as dead"),
        (["sel", "--plot", "tiles.txt"], "must end in"),
        (["sel", "--plot", "no/such/folder/tiles.png"], "does not exist"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    result = invoke_report(*arguments)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    ("body", "gates"),
    [("h a; c = measure a; if (c) { x b; } c = measure b;", 2), ("h b; reset b; s b; t b;", 3)],
)
def test_a_dynamic_circuit_is_reported(tmp_path, body, gates):
    path = tmp_path / "dynamic.qasm"
    path.write_text(f'include "stdgates.inc"; qubit a; qubit b; bit c; {body}')
    result = invoke_report(
        path, "-b", "fake_manila", "--format", "json", "--plot", tmp_path / "tiles.svg"
    )
    (record,) = json.loads(result.stdout)
    assert record["gates"] == gates
    assert record["duration_us"] > 5


@pytest.mark.slow
def test_the_commands_draw_and_describe_without_torch(tmp_path):
    script = """
import sys
from qhybrid.cli.main import main
main("transpile-report bel -b fake_manila --plot tiles.png".split(), standalone_mode=False)
main("circuits describe bel --samples 10".split(), standalone_mode=False)
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "tiles.png").read_bytes().startswith(b"\x89PNG")
