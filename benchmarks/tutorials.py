"""Qiskit Machine Learning's tutorials, before and after changing their imports.

Run with `python -m benchmarks.tutorials FOLDER`, where FOLDER holds the notebooks of that
package's docs/tutorials. Times are the process's CPU seconds in the cells that train. Plotting and
imports are left out, and so is what a process loads on first use.

The stock notebooks take many minutes. So unless --full is given, their time is scaled: each
network and kernel times its stock method on a few rows, once or twice a cell, and counts the rows
of all its calls. The engine evaluates those calls, so the stock results then show only what
the stock models around them make of the same probabilities.
"""

import ast
import contextlib
import io
import json
import re
import shutil
import tempfile
import time
import warnings
from collections import defaultdict
from functools import partial
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import click
import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit_machine_learning import kernels, neural_networks
from qiskit_machine_learning.utils import algorithm_globals

import qhybrid as qh
from qhybrid.cli.output import format_option, print_records
from qhybrid.data.arrays.idx import open_idx
from qhybrid.qiskit_ml.conversion import convert_network

DROP_INS = {
    "EstimatorQNN",
    "SamplerQNN",
    "TorchConnector",
    "VQC",
    "VQR",
    "FidelityQuantumKernel",
    "TrainableFidelityQuantumKernel",
}
PLOTTING_PATTERN = re.compile(
    r"IPython|matplotlib|pandas|pylab|seaborn|tutorial_magics|qiskit.visual"
)
TRAINING_PATTERN = re.compile(r"\.(fit|minimize|step|evaluate|get_effective_dimension)\(")
RESULT_PATTERN = re.compile(r"(?i)(?:score|accuracy|fidelity|^quantum vqc).*?(\d+\.\d+)%?$")
SAMPLED_ROWS = 4


class NoOpStub:
    """A no-op stub for any plotting library."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments, **options):
        return self

    __getitem__ = __setitem__ = __call__

    def __iter__(self):
        return iter([self, self])


class Mnist(torch.utils.data.Dataset):
    """The subset of torchvision's MNIST class that the tutorials use, on local files."""

    def __init__(self, directory, train, **ignored):
        prefix = directory / ("train" if train else "t10k")
        self.data = torch.tensor(open_idx(Path(f"{prefix}-images-idx3-ubyte.gz")).load())
        self.targets = torch.tensor(open_idx(Path(f"{prefix}-labels-idx1-ubyte.gz")).load())

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.data[index][None] / 255, int(self.targets[index])


class TimeExtrapolator:
    """Evaluates calls with the drop-ins, and extrapolates the time of the stock methods."""

    def reset(self):
        """Clear the caches and timings. Call before each cell, which may change a network."""
        self.extra_seconds, self.samples = 0.0, defaultdict(list)
        self.drop_ins = {}

    def create_patches(self):
        for name in ("EstimatorQNN", "SamplerQNN"):
            for method in ("_forward", "_backward"):
                yield self._patch_method(
                    getattr(neural_networks, name), method, self._evaluate_network
                )
        yield self._patch_method(kernels.FidelityQuantumKernel, "evaluate", self._evaluate_kernel)

    def _patch_method(self, owner, method, substitute):
        stock = getattr(owner, method)

        def call_and_extrapolate(instance, *arguments, **options):
            start = time.process_time()
            result, units, sample, sample_units = substitute(
                instance, method, *arguments, **options
            )
            timings = self.samples[instance, method]
            if sample_units and len(timings) < 2:
                before = time.process_time()
                stock(instance, *sample)
                timings.append((time.process_time() - before) / sample_units)
            self.extra_seconds += units * min(timings, default=0) - (time.process_time() - start)
            return result

        return mock.patch.object(owner, method, call_and_extrapolate)

    def _evaluate_network(self, network, method, inputs, weights):
        if network not in self.drop_ins:
            self.drop_ins[network] = convert_network(network)
        drop_in, rows = self.drop_ins[network], 1 if inputs is None else len(inputs)
        drop_in.input_gradients = network.input_gradients
        sample = None if inputs is None else inputs[:SAMPLED_ROWS], weights
        return getattr(drop_in, method)(inputs, weights), rows, sample, min(rows, SAMPLED_ROWS)

    def _evaluate_kernel(self, kernel, method, x_vec, y_vec=None):
        drop_in = object.__new__(getattr(qh, type(kernel).__name__))
        vars(drop_in).update(vars(kernel), _by_size=self.drop_ins.setdefault(kernel, {}))
        left, right = drop_in._validate_input(x_vec, y_vec)

        def count_pairs(left, right):
            return len(left) * (len(left) - 1) // 2 if right is None else len(left) * len(right)

        sample = left[:SAMPLED_ROWS], None if right is None else right[:SAMPLED_ROWS] + 1e-9
        return drop_in.evaluate(left, right), count_pairs(left, right), sample, count_pairs(*sample)


def run_import(statement, namespace, replacements):
    """Run an import statement, taking names from `replacements` and stubbing plotting libraries."""
    module = getattr(statement, "module", None) or statement.names[0].name
    is_silent = PLOTTING_PATTERN.match(module) or module == "torchvision"
    if not is_silent:
        exec(compile(ast.Module([statement], []), "import", "exec"), namespace)
    for alias in statement.names:
        if is_silent or alias.name in replacements:
            namespace[alias.asname or alias.name] = replacements.get(alias.name, NoOpStub())


def run_cell(source, namespace, replacements):
    """Run a cell, and return its CPU seconds without imports, and its output."""
    body = ast.parse(re.sub(r"(?m)^%.*", "", source)).body
    imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    rest = [node for node in body if node not in imports]
    for statement in imports:
        run_import(statement, namespace, replacements)
    final_expression = rest[-1:] if rest and isinstance(rest[-1], ast.Expr) else []
    code = [compile(ast.Module(rest[: len(rest) - len(final_expression)], []), "cell", "exec")]
    code.append(compile(ast.Interactive(final_expression), "cell", "single"))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        start = time.process_time()
        for part in code:
            exec(part, namespace)
        return time.process_time() - start, output.getvalue()


def parse_results(source, output):
    lines = output.strip().splitlines()
    if re.search(r"\.score\(.*\)$", source.strip()) and not source.count("print"):
        return [float(re.search(r"\d\.\d+", lines[-1])[0])]
    return [float(match[1]) for line in lines if (match := RESULT_PATTERN.search(line.strip()))]


def run_notebook(cells, replacements, extrapolator=None):
    """Run the `cells`, and return the seconds of each training cell, and the results."""
    namespace, seconds, results = {"__name__": "__main__"}, [], []
    # Some tutorials set no seeds of their own.
    algorithm_globals.random_seed = 0
    np.random.seed(0)  # noqa: NPY002
    with contextlib.ExitStack() as stack:
        for patch in extrapolator.create_patches() if extrapolator else ():
            stack.enter_context(patch)
        for cell in cells:
            source = "".join(cell["source"])
            if extrapolator:
                extrapolator.reset()
            cell_seconds, output = run_cell(source, namespace, replacements)
            if TRAINING_PATTERN.search(source):
                seconds.append(cell_seconds + (extrapolator.extra_seconds if extrapolator else 0))
            results += parse_results(source, output)
    if "entropy_values" in namespace:
        results.append(namespace["entropy_values"][-1])
    return seconds, " ".join(f"{value:.3g}" for value in results)


@contextlib.contextmanager
def use_scratch_directory(notebook_directory):
    """Change to a temporary directory with the notebooks' data, and disable circuit drawing."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        mock.patch.object(QuantumCircuit, "draw", NoOpStub()),
        warnings.catch_warnings(category=DeprecationWarning, action="ignore"),
    ):
        for data in notebook_directory.glob("*.json"):
            shutil.copy(data, scratch)
        yield


DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("directory", metavar="FOLDER", type=DIRECTORY_TYPE)
@click.option("--only", default="*", help="The notebooks to run, such as '0[12]*'.")
@click.option(
    "--mnist", type=DIRECTORY_TYPE, help="MNIST's four files. Without them, that part is cut."
)
@click.option("--full", is_flag=True, help="Run the stock notebooks whole, and scale nothing.")
@format_option
def main(directory, only, mnist, full, output_format):
    records, data = [], {"datasets": SimpleNamespace(MNIST=partial(Mnist, mnist))}
    drop_ins = data | {name: getattr(qh, name) for name in DROP_INS}
    with use_scratch_directory(directory):
        for path in sorted(directory.glob(f"{only}.ipynb")):
            notebook = json.loads(path.read_text(encoding="utf-8"))
            cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
            if mnist is None:
                cells = list(
                    takewhile(lambda cell: "torchvision" not in str(cell["source"]), cells)
                )
            if not records:
                run_notebook(cells, drop_ins)
            stock_seconds, stock_results = run_notebook(
                cells, data, None if full else TimeExtrapolator()
            )
            qhybrid_seconds, results = run_notebook(cells, drop_ins)
            by_cell = " ".join(
                f"{old / new:.0f}" for old, new in zip(stock_seconds, qhybrid_seconds, strict=True)
            )
            records.append(
                {
                    "tutorial": path.stem,
                    "stock_s": sum(stock_seconds),
                    "qhybrid_s": sum(qhybrid_seconds),
                }
                | {
                    "speedup": sum(stock_seconds) / sum(qhybrid_seconds)
                    if qhybrid_seconds
                    else None,
                    "by_cell": by_cell,
                }
                | {"stock_results": stock_results, "qhybrid_results": results}
            )
    print_records(records, output_format, title="Training cells, from the imports alone")


if __name__ == "__main__":
    main()
