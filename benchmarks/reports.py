"""Reports on a large dataset: while events arrive, after a restart, and beside a training."""

import argparse
import itertools
import json
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.posting import as_events
from benchmarks.serving import Remote, Served, served
from swanpath.domain.training import TrainingConfig
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market

BATCHES_A_SECOND = 20
USERS_IN_A_BATCH = 2
QUERIES = [
    {},
    {"by": "week"},
    {"method": "last-touch"},
    {"method": "incremental,markov,time-decay", "by": "campaign"},
]


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def load(remote: Remote, journeys: int, folder: Path) -> None:
    with (file := folder / "journeys.jsonl").open("w") as lines:
        for journey in Market(MarketKind.ADDITIVE, journeys, seed=1).journeys():
            lines.write(json.dumps(journey) + "\n")
    remote.import_file(file)


@contextmanager
def arriving(url: str, batches: Iterator[list[dict]]) -> Iterator[list[float]]:
    """Posts on a fixed beat, even if earlier posts are not answered. Yields how long each took."""
    remote, ended, posts, seconds = Remote(url), threading.Event(), [], []

    def post(events: list[dict]) -> None:
        seconds.append(timed(lambda: remote.call("POST", "/events", json={"events": events})))

    def beat() -> None:
        start = time.monotonic()
        for number, events in enumerate(batches):
            if ended.wait(start + number / BATCHES_A_SECOND - time.monotonic()):
                return
            posts.append(pool.submit(post, events))

    with ThreadPoolExecutor(16) as pool:
        pool.submit(beat)
        try:
            yield seconds
        finally:
            ended.set()
    for one in posts:
        one.result()


def event_batches() -> Iterator[list[dict]]:
    people = list(Market(MarketKind.ADDITIVE, 5_000, seed=2).journeys())
    named = (one | {"id": f"u{number}"} for number, one in enumerate(itertools.cycle(people)))
    while True:
        yield as_events(list(itertools.islice(named, USERS_IN_A_BATCH)))


def while_events_arrive(server: Served, batches: Iterator[list[dict]], seconds: float) -> None:
    remote, waits, start = Remote(server.url), [], time.monotonic()
    with arriving(server.url, batches) as writes:
        for query in itertools.cycle(QUERIES):
            waits.append(timed(lambda query=query: remote.report(**query)))
            if time.monotonic() - start > seconds:
                break
    print(
        f"  {len(waits)} reports, with {len(writes) / (time.monotonic() - start):.1f} batches a "
        f"second: median {statistics.median(waits):.1f} s, slowest {max(waits):.1f} s\n"
        f"  their writes: median {statistics.median(writes):.3f} s, slowest {max(writes):.2f} s"
    )


def after_a_restart(server: Served, batches: Iterator[list[dict]]) -> None:
    for unreported, pause in ((0, 0), (20, 0), (20, 10)):
        remote = Remote(server.url)
        remote.report()
        for events in itertools.islice(batches, unreported):
            remote.call("POST", "/events", json={"events": events})
        server.stop()
        server.start()
        remote = Remote(server.url)
        remote.call("GET", "/ready")
        time.sleep(pause)
        print(
            f"  the first report, {pause} s after a restart and {unreported} unreported writes: "
            f"{timed(remote.report):.2f} s"
        )


def beside_a_training(server: Served, folder: Path) -> None:
    remote, other = Remote(server.url), Remote(server.url, "other")
    training = remote.call("POST", "/models", json={"members": 500})["id"]
    remote.poll("/models/{}", training, lambda model: len(model["workers"]) > 1)
    (file := folder / "small.csv").write_text("path,conversions,nulls\na > b,3,9\n")
    with file.open("rb") as content:
        started = other.call("POST", "/imports", content=content)["id"]
    wait = timed(lambda: other.poll("/imports/{}", started, lambda one: one["status"] != "queued"))
    print(f"  while every process trains, an import starts after {wait:.1f} s")
    remote.call("PUT", "/spend", json={"rows": []})
    print(f"  and a report that is out of date takes {timed(remote.report):.1f} s")
    remote.call("POST", "/models/{}/cancel", training)


def measure(server: Served, journeys: int, members: int, seconds: float, folder: Path) -> None:
    remote, batches = Remote(server.url), event_batches()
    load(remote, journeys, folder)
    print(f"  the first report by a rule: {timed(lambda: remote.report(method='linear')):.1f} s")
    remote.train(members=members, epochs=2, interactions=False)
    print(f"  the model's first report, asked for at once: {timed(remote.report):.0f} s")
    while_events_arrive(server, batches, seconds)
    print(f"  the server's memory: at most {server.peak_of_server / 1e9:.2f} GB")
    after_a_restart(server, batches)
    beside_a_training(server, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journeys", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--members", type=int, default=TrainingConfig.members)
    parser.add_argument("--seconds", type=float, default=90, help="for which events arrive")
    parser.add_argument("--postgres", help="the URL of a server on which to make a database")
    options = parser.parse_args()
    for journeys in options.journeys:
        print(f"{journeys:,} journeys", flush=True)
        with served(options.postgres) as server, tempfile.TemporaryDirectory() as folder:
            measure(server, journeys, options.members, options.seconds, Path(folder))


if __name__ == "__main__":
    main()
