"""A large log of events through import, training and reports: the times, the memory and the disk.

The log is one simulated shop many times over, with other ids and slightly other times.
Given several sizes or numbers of workers, each run is compared with the first.
"""

import argparse
import itertools
import math
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import polars as pl
import psycopg

from benchmarks.identity import with_devices
from benchmarks.serving import Remote, Served, served
from benchmarks.workers import WORKER, redis, running
from swanpath.simulate.shop import Shop

# About a million events.
_PEOPLE = 100_000
IDS = ("user", "device", "buyers", "everyone")
STEPS = ("import", "rule", "train", "incremental")


def write_log(file: Path, events: int, ids: str = "user") -> int:
    """Returns how many ids it has. `ids` is `user`; or `device`; or devices and the accounts of the
    `buyers`, or of `everyone`."""
    log = Shop(["loyal"], min(_PEOPLE, events // 9), seed=1).events()
    if ids != "user":
        log = with_devices(log, seed=1, signed_in=1, everyone=ids == "everyone")
        log = log.rename({"device": "anonymous_id", "account": "user_id"})
        log = log.drop("user_id") if ids == "device" else log
    names = pl.selectors.ends_with("_id")
    copies = (
        log.lazy().with_columns(names + f".{n}", time=pl.from_epoch(pl.col("time") + n))
        for n in range(math.ceil(events / len(log)))
    )
    whole = pl.concat(copies).head(events)
    (whole.sink_parquet if file.suffix == ".parquet" else whole.sink_csv)(file)
    return round(sum(log.select(names.n_unique()).row(0)) * events / len(log))


def bare_work(file: Path) -> tuple[float, float]:
    """Returns the seconds, and those of CPU, that Polars needs to read, deduplicate, sort and write
    the log."""
    start, cpu = time.perf_counter(), time.process_time()
    is_csv = file.suffix == ".csv"
    log = pl.read_csv(file, try_parse_dates=True) if is_csv else pl.read_parquet(file)
    user = log.select(pl.selectors.ends_with("_id")).columns[0]
    log.unique().sort(user, "time").write_parquet(file.with_name("bare.parquet"))
    return time.perf_counter() - start, time.process_time() - cpu


def one_more_event(remote: Remote, file: Path) -> None:
    """Posts a touch of the log's first user, and asks for the same report again."""
    log = (pl.scan_csv if file.suffix == ".csv" else pl.scan_parquet)(file)
    user = log.select(pl.selectors.ends_with("_id")).head(1).collect().item(0, 0)
    touch = {"user_id": user, "type": "touch", "time": "2025-02-01T00:00:00Z", "channel": "video"}
    remote.store("events", [touch])
    remote.report(method="last-touch")


def disk_used(server: Served) -> int:
    """Returns the database's bytes, without the room that the uploaded file took for a while."""
    if url := server.environment["SWANPATH_DATABASE_URL"]:
        query = "pg_database_size(current_database()) - pg_total_relation_size('upload_chunks')"
        with psycopg.connect(url) as connection:
            return connection.execute(f"SELECT {query}").fetchone()[0]
    query = (
        "SELECT (page_count - freelist_count) * page_size"
        " - (SELECT coalesce(sum(length(data)), 0) FROM upload_chunks)"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    file = Path(server.environment["SWANPATH_HOME"], "swanpath.db")
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(query).fetchone()[0]


def run(file: Path, events: int, workers: int, options: argparse.Namespace) -> dict[str, float]:
    with ExitStack() as stack:
        broker = stack.enter_context(redis()) if workers else ""
        server = stack.enter_context(served(options.postgres, broker))
        for core in itertools.islice(itertools.cycle(sorted(os.sched_getaffinity(0))), workers):
            command = ["taskset", "--cpu-list", str(core), *WORKER] if options.pin else WORKER
            server.watch(stack.enter_context(running(command, env=server.environment)))
        remote, seconds = Remote(server.url), {}
        # So that starting a process, which takes equally long for every size, flatters no ratio.
        write_log(first := file.with_name("first.csv"), 1_000)
        Remote(server.url, "warm-up").import_file(first)
        empty = disk_used(server)
        steps: dict[str, Callable[[], object]] = {
            "import": lambda: remote.import_file(file),
            "rule": lambda: remote.report(method="last-touch"),
            "one-more": lambda: one_more_event(remote, file),
            "train": remote.train,
            "incremental": lambda: remote.report(method="incremental"),
            "again": lambda: remote.import_file(file),
        }
        for step in options.steps:
            server.peak_of_one, start = 0, time.perf_counter()
            cpu = sum(server.cpu.values())
            steps[step]()
            seconds[step] = time.perf_counter() - start
            print(
                f"{events:,} events, {step}: {seconds[step]:.1f} s, "
                f"{events / seconds[step]:,.0f} a second, "
                f"{sum(server.cpu.values()) - cpu:.0f} s of CPU, "
                f"at most {server.peak_of_one / 1e9:.2f} GB a process, "
                f"{disk_used(server) / 1e9:.2f} GB on disk, "
                f"{(disk_used(server) - empty) / events:.0f} bytes an event",
                flush=True,
            )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--ids", nargs="+", choices=IDS, default=["user"])
    parser.add_argument("--steps", nargs="+", choices=[*STEPS, "one-more", "again"], default=STEPS)
    parser.add_argument("--postgres", help="the URL of a server on which to make a database")
    parser.add_argument(
        "--workers", type=int, nargs="+", default=[0], help="of Celery, or else it has none"
    )
    parser.add_argument("--pin", action="store_true", help="each worker to a core of its own")
    parser.add_argument("--yardstick", action="store_true", help="which needs the log in memory")
    options = parser.parse_args()
    first = None
    for events, ids in itertools.product(options.events, options.ids):
        with tempfile.TemporaryDirectory() as folder:
            count = write_log(file := Path(folder, f"log.{options.format}"), events, ids)
            print(f"{count:,} ids ({ids}), {file.stat().st_size / 1e6:,.0f} MB", flush=True)
            for workers in options.workers:
                print(f"Celery workers: {workers}", flush=True)
                seconds = run(file, events, workers, options)
                first = first or seconds
                ratios = (f"{step} {one / first[step]:.2f}" for step, one in seconds.items())
                print("times the first:", ", ".join(ratios), flush=True)
                if options.yardstick:
                    bare, cpu = bare_work(file)
                    ratio = (seconds["import"] + seconds["rule"]) / bare
                    print(
                        f"Polars: {bare:.1f} s, {cpu:.1f} s of CPU. "
                        f"The import and the rule report take {ratio:.1f} times as long.",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
