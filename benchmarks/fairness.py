"""How long a small import takes beside many heavy reports on two other datasets."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from benchmarks.serving import Remote, served
from benchmarks.workers import WORKER, redis, running

CAMPAIGNS = 1_500
SMALL_ROWS = 300


def write_log(file: Path, rows: int) -> Path:
    chance = np.random.default_rng(0)
    is_sale = chance.random(rows) < 0.1
    pl.DataFrame(
        {
            "user_id": chance.integers(1, rows // 8 + 2, rows),
            "time": 1_740_000_000 + chance.integers(0, 60 * 86_400, rows),
            "type": np.where(is_sale, "conversion", "touch"),
            "channel": np.where(is_sale, "", chance.choice(list("ABCDEFGHIJKL"), rows)),
            "campaign": np.where(is_sale, "", chance.integers(0, CAMPAIGNS, rows).astype(str)),
        }
    ).write_csv(file)
    return file


def ask_for_a_report(url: str, dataset: str, number: int) -> float:
    """Returns when it came. Each number is another question, so none finds a stored answer."""
    query = {"method": "markov,shapley,linear", "by": "campaign", "top_paths": number + 1}
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
        while True:
            response = http.get("/reports/attribution", params=query | {"dataset": dataset})
            if response.raise_for_status().status_code != 202:
                return time.perf_counter()
            time.sleep(1)


def timed_import(url: str, dataset: str, file: Path) -> float:
    start = time.perf_counter()
    Remote(url, dataset).import_file(file)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="Of each heavy dataset.")
    parser.add_argument("--reports", type=int, default=30)
    parser.add_argument("--celery", action="store_true", help="Two workers, and no children.")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(redis()) if options.celery else ""
        server = stack.enter_context(served(broker_url=broker))
        for _ in range(2 * options.celery):
            stack.enter_context(running(WORKER, env=server.environment))
        url, large = server.url, write_log(folder / "large.csv", options.rows)
        small = write_log(folder / "small.csv", SMALL_ROWS)
        with ThreadPoolExecutor(options.reports) as pool:
            list(pool.map(lambda name: timed_import(url, name, large), "ab"))
            list(pool.map(lambda name: ask_for_a_report(url, name, options.reports), "ab"))
            print(f"the small import alone: {timed_import(url, 'alone', small):.1f} s", flush=True)
            start = time.perf_counter()
            reports = [
                pool.submit(ask_for_a_report, url, "ab"[number % 2], number)
                for number in range(options.reports)
            ]
            for number in range(3):
                time.sleep(2)
                left = sum(not one.done() for one in reports)
                seconds = timed_import(url, f"small-{number}", small)
                print(f"beside {left} reports: {seconds:.1f} s", flush=True)
            print(f"all reports: {max(one.result() for one in reports) - start:.1f} s")


if __name__ == "__main__":
    main()
