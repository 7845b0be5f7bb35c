"""Training on ten times the journeys, from POST /models until the model is ready."""

import argparse
import time

from benchmarks.serving import Remote, served
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market


def seconds_to_train(journeys: int, members: int) -> float:
    with served() as server:
        remote = Remote(server.url)
        # So that loading PyTorch, which takes equally long for both, does not flatter the ratio.
        warm_up = Remote(server.url, "warm-up")
        remote.send(Market(MarketKind.ADDITIVE, journeys, seed=1).journeys())
        warm_up.send(Market(MarketKind.ADDITIVE, 2_000, seed=2).journeys())
        warm_up.train(members=8, epochs=1)
        start = time.perf_counter()
        remote.train(members=members)
        seconds = time.perf_counter() - start
    gigabytes = server.peak_of_one / 1e9
    print(
        f"{journeys:,} journeys: {seconds:.0f} s, at most {gigabytes:.2f} GB a process", flush=True
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journeys", type=int, default=100_000, help="the smaller size")
    parser.add_argument("--members", type=int, default=50)
    options = parser.parse_args()
    small, large = (seconds_to_train(n * options.journeys, options.members) for n in (1, 10))
    print(f"ten times the journeys take {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
