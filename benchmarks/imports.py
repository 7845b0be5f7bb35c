"""Imports generated logs in Criteo's raw format through a server, from upload to `ready`."""

import argparse
import csv
import gzip
import tempfile
import time
from pathlib import Path

from benchmarks.criteo_log import write_log
from benchmarks.serving import Remote, served


def csv_module_seconds(file: Path) -> float:
    """A yardstick for the machine: Python's own modules, splitting the rows and no more."""
    start = time.perf_counter()
    with gzip.open(file, "rt") as text:
        for _ in csv.reader(text, delimiter="\t"):
            pass
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_600_000, 16_000_000])
    parser.add_argument("--postgres", help="the URL of a server on which to make a database")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the logs between runs")
    parser.add_argument("--as-events", action="store_true", help="store events, and stitch them")
    options = parser.parse_args()
    shape = "events" if options.as_events else None

    with tempfile.TemporaryDirectory() as scratch:
        first = None
        for rows in options.rows:
            file = (options.keep or Path(scratch)) / f"criteo-{rows}.tsv.gz"
            if not file.exists():
                write_log(file, rows)
            with served(options.postgres) as server:
                start = time.perf_counter()
                done = Remote(server.url).import_file(file, shape=shape)
                seconds = time.perf_counter() - start
            assert done["rows"] == rows
            first = first or seconds
            print(
                f"{rows:,} rows, {done['journeys']:,} journeys: {seconds:.1f} s "
                f"({seconds / first:.1f} times the first), {rows / seconds:,.0f} rows a second, "
                f"at most {server.peak_memory / 1e9:.2f} GB; "
                f"{seconds / csv_module_seconds(file):.1f} times the csv module's time",
                flush=True,
            )


if __name__ == "__main__":
    main()
