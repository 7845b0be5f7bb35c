"""How long a small import takes beside many heavy reports on two other datasets."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from benchmarks.serving import served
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


def ask_for_a_report(url: str, dataset: str, number: int, until_done: bool = True) -> None:
    """Each number is another question, so none finds a stored answer."""
    query = {"method": "markov,shapley,linear", "by": "campaign", "top_paths": number + 1}
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
        while True:
            response = http.get("/reports/attribution", params=query | {"dataset": dataset})
            if response.raise_for_status().status_code != 202 or not until_done:
                return
            time.sleep(1)


def reports_left(url: str) -> int:
    lines = httpx.get(f"{url}/metrics", timeout=600, trust_env=False).text.splitlines()
    own = (line for line in lines if line.startswith("swanpath_jobs{") and '"report"' in line)
    return sum(int(float(line.split()[-1])) for line in own)


def timed_import(url: str, dataset: str, file: Path) -> str:
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
        start = time.perf_counter()
        answer = http.post("/imports", content=file.read_bytes(), params={"dataset": dataset})
        info, sent = answer.raise_for_status().json(), time.perf_counter()
        ended = {"queued": sent}
        while (status := info["status"]) in ("queued", "running"):
            time.sleep(0.1)
            info, ended[status] = http.get(f"/imports/{info['id']}").json(), time.perf_counter()
    assert status == "ready", info["error"]
    whole, waited = time.perf_counter() - start, ended["queued"] - sent
    return f"{whole:.1f} s, of which {sent - start:.1f} s to send and {waited:.1f} s in the queue"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="Of each heavy dataset.")
    parser.add_argument("--reports", type=int, default=30)
    parser.add_argument("--celery", action="store_true", help="Two workers, and no children.")
    parser.add_argument("--polling", action="store_true", help="Each client asks until it is done.")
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
            print(f"the small import alone: {timed_import(url, 'alone', small)}", flush=True)
            start = time.perf_counter()
            asking = [
                pool.submit(ask_for_a_report, url, "ab"[number % 2], number, options.polling)
                for number in range(options.reports)
            ]
            wait(asking, timeout=4 if options.polling else None)
            for number in range(3):
                left, took = reports_left(url), timed_import(url, f"small-{number}", small)
                print(f"beside {left} reports: {took}", flush=True)
            while reports_left(url):
                time.sleep(1)
            print(f"all reports: {time.perf_counter() - start:.1f} s")
            for one in asking:
                one.result()


if __name__ == "__main__":
    main()
