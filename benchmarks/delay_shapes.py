"""Predicted over eventual conversions for a newly launched channel, under other shapes of delay."""

import argparse

import numpy as np

from benchmarks.late_markets import DELAYS, NEW_CHANNEL, LateMarket
from benchmarks.training import Trained, known_at
from swanpath.domain.training import TrainingConfig
from swanpath.runtime.process import collect_less_often


def ratios(market: LateMarket, members: int) -> dict[str, tuple[float, float]]:
    """For the new channel's journeys, and for all."""
    journeys, end, launch = (
        market.journeys(),
        market.day(market.days),
        market.day(market.launch_day),
    )
    final, seen = known_at(journeys, None), known_at(journeys, end)
    channels = final.touch_columns["channel"]
    is_new = np.bincount(final.owners, channels.values == channels.labels.index(NEW_CHANNEL)) > 0

    def afresh(table, as_of: float) -> Trained:
        config = TrainingConfig(
            loss="delayed-mixture", members=members, as_of=as_of, seed=market.seed
        )
        return Trained.afresh(table, config)

    predictions = {
        "seen": seen.converted,
        "afresh": afresh(seen, end).predict(final),
        "updated": afresh(known_at(journeys, launch), launch).updated(seen, end).predict(final),
    }
    return {
        name: (one[is_new].sum() / final.converted[is_new].sum(), one.sum() / final.converted.sum())
        for name, one in predictions.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=150_000)
    parser.add_argument("--members", type=int, default=5)
    options = parser.parse_args()
    collect_less_often()
    print("| delays | seen | afresh | updated |")
    for seed, shape in enumerate(DELAYS, 1):
        found = ratios(LateMarket(options.people, delays=shape, seed=seed), options.members)
        cells = " | ".join(f"{new:.2f}; {everyone:.2f}" for new, everyone in found.values())
        print(f"| {shape} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
