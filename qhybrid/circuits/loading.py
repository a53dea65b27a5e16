"""Loading of circuits by their command-line source: a library name with options, or a file."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from qhybrid.circuits.io.files import read
from qhybrid.circuits.registry import build, default_options
from qhybrid.program.qnn import QNN


def load(source: str, inputs: str | None = None) -> QNN:
    """Load the QNN that `source` names.

    Args:
        source: A library circuit, such as `sel:num_qubits=4,layers=3`, or a file's path.
        inputs: Which of a file's parameters are inputs, as for `read`.
    """
    qnns_by_label = load_circuits([source], inputs=inputs)
    if len(qnns_by_label) > 1:
        raise ValueError(f"{source} holds {len(qnns_by_label)} circuits, but one is needed")
    return qnns_by_label.popitem()[1]


def load_circuits(
    sources: Iterable[str], options: Mapping[str, Any] | None = None, inputs: str | None = None
) -> dict[str, QNN]:
    """Load the QNNs of `sources`, keyed by label.

    Args:
        sources: Sources as for `load`. A QPY file may hold several circuits.
        options: Options for each library circuit, which those in its source override.
        inputs: Which of a file's parameters are inputs, as for `read`.
    """
    sources = list(sources)
    qnns_by_label: dict[str, QNN] = {}
    if options and all(map(_is_path, sources)):
        raise ValueError(f"options apply to library circuits, not files: {', '.join(options)}")
    for source in sources:
        if _is_path(source):
            qnns = read(source, inputs)
            labels = [f"{source}[{index}]" for index in range(len(qnns))]
            qnns_by_label.update(zip(labels if len(qnns) > 1 else [source], qnns, strict=True))
        else:
            name, _, option_text = source.partition(":")
            merged_options = {**(options or {}), **parse_options([option_text])}
            qnns_by_label[
                f"{name}:{format_options(merged_options)}" if merged_options else name
            ] = build(name, **merged_options)
    return qnns_by_label


def parse_options(texts: Iterable[str]) -> dict[str, Any]:
    """Parse `texts` such as `num_qubits=4,layers=3`. The value `null` is None."""
    options = {}
    for item in (item for text in texts for item in text.split(",") if item.strip()):
        key, separator, value = (part.strip() for part in item.partition("="))
        if not separator:
            raise ValueError(f"an option is written name=value, got {item!r}")
        options[key.replace("-", "_")] = None if value == "null" else value
    return options


def format_options(options: Mapping[str, Any], separator: str = ",") -> str:
    """Format `options` as `parse_options` reads them."""
    return separator.join(f"{key}={'null' if v is None else v}" for key, v in options.items())


def _is_path(source: str) -> bool:
    """Return whether `source` is a path. A library name takes precedence; write `./sel` instead."""
    name = source.partition(":")[0]
    try:
        default_options(name)
    except ValueError:
        return os.path.exists(source) or not re.fullmatch(r"[\w-]{2,}", name)
    return False
