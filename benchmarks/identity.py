"""A shop whose people use two or three devices and sign in to buy: its credit beside that with
perfect ids."""

import argparse
import multiprocessing
import os
from collections.abc import Iterator
from statistics import fmean

import numpy as np
import polars as pl

from benchmarks.shops import CHEAP, PLAIN, journeys_of, report_of, scorer_of
from swanpath.columnar.partition import Partition
from swanpath.domain.journey import Journey
from swanpath.ingest.frames import json_object
from swanpath.runtime.settings import SINGLE_THREADED
from swanpath.simulate.shop import Shop


def with_devices(
    log: pl.DataFrame, seed: int, signed_in: float, everyone: bool = False
) -> pl.DataFrame:
    """Each event is on one of its person's devices. An order names the account too. A buyer, or
    `everyone`, is signed in at the first visit on that share of their devices, and else on none."""
    rng, person = np.random.default_rng(seed), log["user_id"].str.slice(1).cast(pl.Int64).to_numpy()
    device = rng.integers(0, rng.integers(2, 4, person.max() + 1)[person])
    is_known = rng.random((person.max() + 1, 3))[person, device] < signed_in
    is_order = pl.col("type") == "conversion"
    has_account = is_order.any().over("user_id") | everyone
    at_first = pl.Series(is_known) & has_account & pl.col("device").is_first_distinct()
    log = log.with_columns(device=pl.format("{}-{}", "user_id", pl.Series(device)))
    return log.with_columns(account=pl.when(is_order | at_first).then("user_id")).drop("user_id")


def linked_journeys(log: pl.DataFrame) -> Iterator[Journey]:
    ids = json_object([log["device"], log["account"]], len(log))
    return journeys_of(log.with_columns(user_id="device", ids=ids))


def errors_with_and_without(
    traits: str, people: int, seed: int, signed_in: float = 1
) -> dict[str, float]:
    shop = Shop([one for one in traits.split(",") if one], people, seed)
    log, truth = with_devices(shop.events(), seed, signed_in), shop.truth().caused
    ways = {"perfect": journeys_of(shop.events()), "linked": linked_journeys(log)}
    errors = {}
    for way, stitched in ways.items():
        journeys = list(stitched)
        rows = report_of(Partition.of(enumerate(journeys)), scorer_of(journeys, CHEAP)).rows
        errors[way] = sum(abs(r.conversions - truth[r.key]) for r in rows) / sum(truth.values())
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=60_000)
    parser.add_argument("--seed", type=int, default=501)
    parser.add_argument("--signed-in", type=float, default=1, help="share of a buyer's devices")
    options = parser.parse_args()
    os.environ.update(SINGLE_THREADED, POLARS_MAX_THREADS="1")
    cases = [(t, options.people, n, options.signed_in) for n, t in enumerate(PLAIN, options.seed)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        errors = pool.starmap(errors_with_and_without, cases)
    for way in errors[0]:
        each = ", ".join(f"{one[way]:.0%}" for one in errors)
        print(f"{way}: mean error {fmean(one[way] for one in errors):.1%} ({each})")


if __name__ == "__main__":
    main()
