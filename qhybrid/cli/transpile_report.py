"""`qhybrid transpile-report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.progress import MofNCompleteColumn

from qhybrid.cli.output import format_option, print_notes, print_records
from qhybrid.cli.progress import create_transient_bar
from qhybrid.cli.sources import add_circuit_arguments

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from qhybrid.program.qnn import QNN

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def print_report(records: list[dict[str, Any]], output_format: str) -> None:
    """Print the report's `records` in `output_format`; a table has a column for each."""
    print_records(records, output_format, title="Transpile report", transpose=True)


def _check_plot(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in _PLOT_SUFFIXES:
        raise click.BadParameter(f"{path} must end in one of {', '.join(_PLOT_SUFFIXES)}")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"the directory {path.parent} does not exist")
    return path


@click.command("transpile-report")
@add_circuit_arguments
@click.option(
    "--backend",
    "-b",
    "devices",
    multiple=True,
    default=["fake_fez"],
    show_default=True,
    help="A device model, a real device or least_busy. Repeat it to compare.",
)
@click.option(
    "--optimization-level",
    "--level",
    "-O",
    "levels",
    type=click.IntRange(0, 3),
    multiple=True,
    default=[3],
    show_default=True,
    help="The transpiler's level. Repeat it to compare.",
)
@click.option(
    "--seeds", type=click.IntRange(1, 1000), default=8, show_default=True, help="Seeds to try."
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="The first of the seeds.")
@click.option("--gap", type=click.IntRange(0), default=0, help="Idle qubits between two tiles.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_check_plot,
    help="Draw the tiles on the chip into this PNG, SVG or PDF file.",
)
@format_option
def command(
    qnns: dict[str, "QNN | QuantumCircuit"],
    devices: tuple[str, ...],
    levels: tuple[int, ...],
    plot: Path | None,
    output_format: str,
    **options: int,
) -> None:
    """Show circuits' gates, depth and cost before and after transpiling. Nothing is submitted.

    A CIRCUIT is a library name, with options as in sel:num_qubits=4,layers=3, or an OpenQASM 2,
    OpenQASM 3 or QPY file, which may hold mid-circuit measurements, resets and control flow.
    """
    from qhybrid.transpile_report import place

    names = [name.strip() for item in devices for name in item.split(",")]
    pending_placements, total = (
        place(qnns, names, levels, **options),
        len(qnns) * len(names) * len(levels),
    )
    with create_transient_bar(MofNCompleteColumn()) as bar:
        placements = list(bar.track(pending_placements, total, description="Transpiling"))
    print_report([placement.record() for placement in placements], output_format)
    if plot:
        from qhybrid.devices.plotting import plot_tiles

        plot_tiles(placements, plot)
        print_notes([f"Drew the tiles in {plot}"])
