"""Updates on drifting markets, beside a forecast that is told the current rate.

That one knows every channel's true effect at the moment of the update, and holds it still. Each
version predicts the journeys that come before the next, which are scored by their final labels.
"""

import argparse
import itertools
from collections import defaultdict

import numpy as np

from benchmarks.late_markets import LateMarket
from benchmarks.training import Trained, known_at
from swanpath.domain.training import TrainingConfig
from swanpath.model.scaling import Labels
from swanpath.runtime.process import collect_less_often
from swanpath.training.metrics import score


def forecasts(market: LateMarket, steps: int, members: int) -> dict[str, tuple[float, float]]:
    """Predicted over actual, and the RCE, after the first update."""
    journeys = market.journeys()
    final = known_at(journeys, None)
    times = final.last_touch_times
    moments = np.quantile(times, np.linspace(0.5, 1, steps + 1)).tolist()
    config = TrainingConfig(loss="delayed-mixture", members=members, as_of=moments[0])
    trained = Trained.afresh(known_at(journeys, moments[0]), config)
    ways, converted = defaultdict(list), []
    for start, end in itertools.pairwise(moments[1:]):
        trained = trained.updated(known_at(journeys, start), start)
        coming = final.take(np.flatnonzero((start < times) & (times <= end)))
        ways["told"].append(market.frozen_at(coming, start))
        ways["updated"].append(trained.predict(coming))
        ways["without drift"].append(
            trained.model.over_history.member_probabilities(coming).mean(0)
        )
        converted.append(coming.converted)
    positive, figures = np.concatenate(converted), {}
    for way, parts in ways.items():
        predicted = np.concatenate(parts)
        scores = score(predicted, predicted, Labels(positive, np.ones(len(positive))))
        figures[way] = (scores.predicted_over_actual, scores.rce)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 21, 22, 23, 24, 25])
    parser.add_argument("--steps", type=int, default=5, help="into which 30 days are cut")
    parser.add_argument("--drift", type=float, default=0.5)
    parser.add_argument("--members", type=int, default=3)
    options = parser.parse_args()
    collect_less_often()
    for seed in options.seeds:
        market = LateMarket(60_000, days=60, launch_day=40, drift=options.drift, seed=seed)
        figures = forecasts(market, options.steps, options.members)
        cells = (f"{way} {ratio:.2f}, RCE {rce:.1f}" for way, (ratio, rce) in figures.items())
        print(f"seed {seed}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
