"""A real path table from file to report: against figures computed elsewhere, and scaled up.

EXPECTED has channel and then one column for each method. If ChannelAttribution can be imported, it
is timed too, from the start of its process.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

RIVAL = """
import sys, pandas, ChannelAttribution as rival
table, columns = pandas.read_csv(sys.argv[1], sep=";"), ("path", "total_conversions")
rival.heuristic_models(table, *columns, "total_conversion_value")
rival.markov_model(table, *columns, "total_conversion_value", "total_null")
"""


def timed(name: str, command: list) -> bytes:
    start, cpu = time.perf_counter(), sum(os.times()[2:4])
    printed = subprocess.check_output(command, stderr=subprocess.DEVNULL)
    seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - cpu
    print(f"  {name}: {seconds:.1f} s, {cpu:.1f} s of CPU", flush=True)
    return printed


def distinct_paths(table: pl.DataFrame, count: int) -> pl.DataFrame:
    """Random ones of 1 to 12 of the table's channels, with the counts of its rows."""
    rng = np.random.default_rng(0)
    names = table["path"].str.split(" > ").explode().unique().sort()
    owners = np.repeat(np.arange(3 * count), rng.integers(1, 13, 3 * count))
    steps = pl.DataFrame({"n": owners, "path": names[rng.integers(len(names), size=len(owners))]})
    paths = steps.group_by("n", maintain_order=True).agg(pl.col("path").str.join(" > "))["path"]
    paths = paths.unique(maintain_order=True).head(count)
    return table[rng.integers(len(table), size=len(paths))].with_columns(paths)


def report(file: Path, methods: str) -> list[dict]:
    """The whole command, from its start."""
    command = [sys.executable, "-m", "swanpath", "report", file, "--format=json"]
    whole = json.loads(timed("swanpath", [*command, f"--method={methods}"]))
    if importlib.util.find_spec("ChannelAttribution"):
        timed("ChannelAttribution", [sys.executable, "-c", RIVAL, file])
    print(f"{whole['total']['conversions']:,.0f} conversions by {methods}", flush=True)
    return [whole, *whole["other_methods"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, help="path;total_conversions;total_null and so on")
    parser.add_argument("expected", type=Path)
    parser.add_argument("--conversions", type=int, default=5_000_000)
    parser.add_argument("--distinct", type=int, default=0, help="then so many different paths")
    options = parser.parse_args()

    expected = pl.read_csv(options.expected)
    methods = ",".join(expected.columns[1:]).replace("_", "-")
    for section, column in zip(report(options.paths, methods), expected.columns[1:], strict=True):
        ours = {row["key"]: row["conversions"] for row in section["rows"]}
        gap = max(abs(ours[name] - theirs) for name, theirs in expected["channel", column].rows())
        print(f"{column}: largest difference {gap:.5f} conversions")

    table = pl.read_csv(options.paths, separator=";", infer_schema_length=None)
    factor = -(-options.conversions // table["total_conversions"].sum())
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "large")
        table.with_columns(pl.exclude("path") * factor).write_csv(large, separator=";")
        report(large, methods)
        if options.distinct:
            (many := distinct_paths(table, options.distinct)).write_csv(large, separator=";")
            print(f"{len(many):,} different paths")
            report(large, methods)


if __name__ == "__main__":
    main()
