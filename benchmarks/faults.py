"""Kills servers, workers, Redis and Postgres during seeded walks through every kind of write.

It ends with the seed and the steps if an acknowledged write is lost, or another is half stored.
"""

import argparse
import itertools
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.crashes import Crashes
from tests.support.mayhem import Mayhem
from tests.support.walk import Walk

# Each with its site, and whether that is on Postgres.
SETUPS = {
    "sqlite": (Mayhem, False),
    "celery": (Mayhem, True),
    "forked-sqlite": (Crashes, False),
    "forked-postgres": (Crashes, True),
}


def survive(setup: str, faults: int, first_seed: int, people: int, steps: int) -> None:
    counts: Counter[str] = Counter()
    (kind, on_postgres), started = SETUPS[setup], time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        kind(Path(folder), on_postgres, first_seed, chance=0.9, most=faults) as site,
    ):
        for seed in itertools.count(first_seed):
            counts += Walk(site, seed, people).run(steps).counts
            print(f"{setup}, seed {seed}: {site.faults.total()} faults so far", flush=True)
            if site.faults.total() >= faults:
                break
    unanswered, seconds = counts.pop("unanswered", 0), time.perf_counter() - started
    print(f"{setup}: nothing was lost in {counts.total()} steps and {seconds:.0f} s")
    print(f"  killed: {dict(site.faults)}; writes that got no answer: {unanswered}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=500, help="Shared among the setups.")
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--people", type=int, default=6)
    parser.add_argument("--steps", type=int, default=60, help="Of each walk.")
    options = parser.parse_args()
    for setup in options.setups:
        survive(
            setup,
            -(-options.faults // len(options.setups)),
            options.seed,
            options.people,
            options.steps,
        )


if __name__ == "__main__":
    main()
