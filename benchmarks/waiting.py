"""How long the default model takes, from POST /models until it is ready."""

import argparse
import statistics
import time

from benchmarks.serving import Remote, served
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journeys", type=int, default=100_000)
    options = parser.parse_args()
    journeys = list(Market(MarketKind.ADDITIVE, options.journeys, seed=1).journeys())

    with served() as server:
        remote = Remote(server.url)
        start = time.perf_counter()
        remote.send(journeys)
        print(f"sent {len(journeys):,} journeys in {time.perf_counter() - start:.1f} s")

        waits = []

        def time_a_request(_: float) -> None:
            asked = time.perf_counter()
            remote.call("GET", "/journeys/j-0")
            waits.append(1000 * (time.perf_counter() - asked))

        start = time.perf_counter()
        model = remote.train(time_a_request)
        print(f"ready in {time.perf_counter() - start:.1f} s on {len(model['workers'])} processes")
        median, slowest = statistics.median(waits), max(waits)
        print(f"a request meanwhile: median {median:.1f} ms, slowest {slowest:.1f} ms")


if __name__ == "__main__":
    main()
