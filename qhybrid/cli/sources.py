"""Command options that select circuits."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

_OPTIONS = [
    click.option("--qubits", "--num-qubits", type=int, help="Width of each library circuit."),
    click.option("--layers", type=int, help="Depth of each library circuit."),
    click.option(
        "--option",
        "-o",
        "options",
        multiple=True,
        metavar="NAME=VALUE",
        help="Any option of the library circuits. `qhybrid circuits list` shows them.",
    ),
    click.option(
        "--inputs",
        metavar="PATTERNS",
        help="Which of a file's parameters are inputs, such as 'a,b*'. The rest are weights. "
        "[default: x, x0, x[0], x_0, input*, feature*]",
    ),
]


def add_qnn_arguments(function: Callable[..., None]) -> Callable[..., None]:
    """Add the CIRCUIT arguments and their options. The command gets `qnns`, by label."""

    @wraps(function)
    def call_with_qnns(
        sources: tuple[str, ...],
        qubits: int | None,
        layers: int | None,
        options: tuple[str, ...],
        inputs: str | None,
        **other_options: Any,
    ) -> None:
        from qhybrid.circuits.loading import load_circuits, parse_options

        size_options = {"num_qubits": qubits, "layers": layers}
        explicit_sizes = {name: value for name, value in size_options.items() if value is not None}
        function(
            qnns=load_circuits(sources, explicit_sizes | parse_options(options), inputs),
            **other_options,
        )

    for option in reversed(_OPTIONS):
        option(call_with_qnns)
    return click.argument("sources", nargs=-1, required=True, metavar="CIRCUIT...")(call_with_qnns)


def add_circuit_arguments(function: Callable[..., None]) -> Callable[..., None]:
    """Like `add_qnn_arguments`, but pass a dynamic circuit or a non-QNN as a `QuantumCircuit`."""

    @wraps(function)
    def call_with_circuits(qnns: dict[str, Any], **other_options: Any) -> None:
        from qhybrid.program import lower

        for label, qnn in qnns.items():
            try:
                lower(qnn)
                is_raw_circuit = qnn.circuit.has_control_flow_op()
            except ValueError:
                is_raw_circuit = True
            qnns[label] = qnn.circuit if is_raw_circuit else qnn
        function(qnns=qnns, **other_options)

    return add_qnn_arguments(call_with_circuits)
