"""How long it takes from a file of journeys to the default model's incremental report."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.serving import Remote, Served, served
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market


def timed(server: Served, name: str, step: Callable[[], Any]) -> Any:
    start, cpu = time.perf_counter(), sum(server.cpu.values())
    answer = step()
    seconds, cpu = time.perf_counter() - start, sum(server.cpu.values()) - cpu
    print(f"{name}: {seconds:.1f} s, {cpu:.1f} s of CPU", flush=True)
    return answer


def from_file_to_report(server: Served, file: Path) -> None:
    remote, waits = Remote(server.url), []

    def time_a_request(_: float) -> None:
        asked = time.perf_counter()
        remote.call("GET", "/journeys/j-0")
        waits.append(1000 * (time.perf_counter() - asked))

    timed(server, "import", lambda: remote.import_file(file))
    model = timed(server, "training", lambda: remote.train(progress=time_a_request))
    print(f"  {model['config']['members']} members on {len(model['workers'])} processes")
    median, slowest = statistics.median(waits), max(waits)
    print(f"  a request meanwhile: median {median:.1f} ms, slowest {slowest:.1f} ms")
    timed(server, "report", lambda: remote.report(method="incremental"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journeys", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        journeys = Market(MarketKind.ADDITIVE, options.journeys, seed=1).journeys()
        file = Path(folder, "journeys.jsonl")
        file.write_text("".join(f"{json.dumps(journey)}\n" for journey in journeys))
        with served() as server:
            timed(server, "all", lambda: from_file_to_report(server, file))


if __name__ == "__main__":
    main()
