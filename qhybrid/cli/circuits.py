"""`qhybrid circuits`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from qhybrid.cli.output import (
    format_option,
    get_stderr_console,
    print_notes,
    print_records,
    print_text,
)
from qhybrid.cli.sources import add_qnn_arguments
from qhybrid.cli.terminal import LiteralConsole

if TYPE_CHECKING:
    from qhybrid.program.qnn import QNN


@click.group("circuits", invoke_without_command=True)
@format_option
@click.pass_context
def command(ctx: click.Context, output_format: str) -> None:
    """List, draw, describe and export circuits. On its own, it lists the library.

    A CIRCUIT is a library name, with options as in sel:num_qubits=4,layers=3, or an OpenQASM 2,
    OpenQASM 3 or QPY file.
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_circuits, output_format=output_format)
    elif output_format != "table":
        raise click.UsageError(f"put --format after {ctx.invoked_subcommand}")


@command.command("list")
@format_option
def list_circuits(output_format: str) -> None:
    """List the library's circuits, with their options and defaults."""
    from qhybrid.circuits import default_options, names, summary
    from qhybrid.circuits.loading import format_options

    records = []
    for name in names():
        options = default_options(name)
        displayed_options = options if output_format == "json" else format_options(options, ", ")
        records.append({"name": name, "summary": summary(name), "options": displayed_options})
    print_records(records, output_format)


@command.command("draw")
@add_qnn_arguments
def draw_circuits(qnns: dict[str, "QNN"]) -> None:
    """Draw circuits as text."""
    for name, qnn in qnns.items():
        print_text(f"{name}\n{qnn.draw(fold=LiteralConsole().width)}")


@command.command("describe")
@add_qnn_arguments
@click.option(
    "--samples",
    type=click.IntRange(0, 10**6),
    default=5000,
    show_default=True,
    help="Random states for estimating the descriptors. 0 omits them.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Seeds those states.")
@format_option
def describe_circuits(qnns: dict[str, "QNN"], samples: int, seed: int, output_format: str) -> None:
    """Show sizes, gate counts, expressibility and Meyer-Wallach entanglement."""
    from qhybrid.circuits.analysis import descriptors
    from qhybrid.circuits.analysis.gate_counts import gate_counts, summarize_sizes

    records = []
    for name, qnn in qnns.items():
        record = {"circuit": name, **summarize_sizes(qnn), **gate_counts(qnn.circuit)}
        if samples and summarize_sizes(qnn)["qubits"] > descriptors.MAX_QUBITS:
            print_notes([f"{name}: no descriptors above {descriptors.MAX_QUBITS} qubits"])
        elif samples:
            with get_stderr_console().status("Sampling states"):
                for descriptor in descriptors.expressibility, descriptors.meyer_wallach:
                    record[descriptor.__name__] = descriptor(qnn, samples=samples, seed=seed)
        records.append(record)
    print_records(records, output_format, transpose=True)


@command.command("export")
@add_qnn_arguments
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write: QPY if it ends in .qpy, else OpenQASM 3. [default: stdout]",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def export_circuit(qnns: dict[str, "QNN"], output: Path | None, force: bool) -> None:
    """Write one circuit as OpenQASM 3 or QPY."""
    from qhybrid.circuits import to_qasm, write

    if len(qnns) > 1:
        raise ValueError(f"export takes one circuit, got {len(qnns)}")
    (qnn,) = qnns.values()
    if output is None:
        print_text(to_qasm(qnn))
    elif output.exists() and not force:
        raise FileExistsError(f"{output} exists; pass --force to replace it")
    else:
        write(qnn, output)
