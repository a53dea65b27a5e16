"""Time and peak memory of `load_split` on large CSV files, each in a fresh process.

Run as `python -m benchmarks.tables [ROW_COUNT ...]`. Times include importing the parser.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import create_process_pool

CASES = ("numbers", "17 digits", "decimal commas", "missing values", "text columns", "regression")


def write_table(path, case, row_count):
    """Write ten normal numbers and a target per row. The `case` varies one property."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    generator = np.random.default_rng(0)
    values = generator.normal(size=(10, row_count))
    values = values if case == "17 digits" else values.round(6)
    is_missing = generator.random(values.shape) < 0.01 * (case == "missing values")
    columns = {f"x{i}": pa.array(values[i], mask=is_missing[i]) for i in range(10)}
    if case == "decimal commas":
        columns = {k: pc.replace_substring(v.cast("string"), ".", ",") for k, v in columns.items()}
    if case == "text columns":
        columns["name"] = [f"part {index:x}-{index % 7}" for index in range(row_count)]
        columns["maker"] = generator.choice(["Acme", "Müller", "Zenith"], row_count)
    scores = values.sum(0) + generator.normal(size=row_count)
    columns["y"] = scores.round(6) if case == "regression" else (scores > 0).astype(int)
    delimiter = ";" if case == "decimal commas" else ","
    options = csv.WriteOptions(delimiter=delimiter, quoting_style="none")
    csv.write_csv(pa.table(columns), path, options)


def measure_load(path):
    """Return the seconds and CPU seconds of `load_split`, and the process's peak gigabytes."""
    from qhybrid.data import DataSpec, load_split

    start, cpu_start = time.perf_counter(), time.process_time()
    load_split(DataSpec(source=path, target="y"))
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return (
        seconds,
        cpu_seconds,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes / 1e9,
    )


def main(row_counts):
    print("| Table | Rows | File (MB) | Time (s) | CPU time (s) | Peak memory (GB) |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for row_count in row_counts:
            for case in CASES:
                # A child inherits its parent's peak memory, so the parent never holds the data.
                with create_process_pool() as writer:
                    writer.submit(write_table, path, case, row_count).result()
                with create_process_pool() as reader:
                    results = reader.submit(measure_load, path).result()
                cells = [case, f"{row_count:,}", f"{path.stat().st_size / 1e6:.0f}"]
                print("|", " | ".join([*cells, *(f"{x:.2f}" for x in results)]), "|", flush=True)


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [100_000, 1_000_000])
