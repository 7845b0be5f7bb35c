"""A real path table from file to report: against figures computed elsewhere, and scaled up.

EXPECTED has channel and then one column for each method.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl


def report(file: Path, methods: str) -> list[dict]:
    """The whole command, from its start."""
    command = [sys.executable, "-m", "swanpath", "report", file, "--format=json"]
    start = time.perf_counter()
    whole = json.loads(
        subprocess.check_output([*command, f"--method={methods}"], stderr=subprocess.DEVNULL)
    )
    seconds, total = time.perf_counter() - start, whole["total"]["conversions"]
    print(f"{total:,.0f} conversions by {methods}: {seconds:.1f} s", flush=True)
    return [whole, *whole["other_methods"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, help="path;total_conversions;total_null and so on")
    parser.add_argument("expected", type=Path)
    parser.add_argument("--conversions", type=int, default=5_000_000)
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
        table.with_columns(pl.exclude("path") * factor).write_csv(large := Path(folder, "large"))
        report(large, methods)


if __name__ == "__main__":
    main()
