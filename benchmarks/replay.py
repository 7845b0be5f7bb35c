"""Replays a log in time order, and prints the slides' table for every loss and model.

A model is trained on the first half, and then updated at even steps. At each step it predicts the
journeys of the next, and all those predictions are scored together against the final labels.
"""

import argparse
import csv
import gzip
import itertools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import get_args

import numpy as np

from benchmarks.late_markets import LateMarket
from benchmarks.training import Trained, known_at
from swanpath.columnar.table import JourneyTable
from swanpath.domain.journey import Journey, Touch
from swanpath.domain.training import TUNED, Kind, Loss, TrainingConfig
from swanpath.model.scaling import Labels
from swanpath.runtime.process import collect_less_often
from swanpath.training.metrics import score

STEPS = 5
NEVER_UPDATED, FINAL_LABELS = "delayed-mixture, never updated", "log, knowing the final labels"
# product_price and the sale's amount are set only on sales.
CATEGORIES = ["product_age_group", "audience_id", "product_gender", "product_brand", "product_id"]
CATEGORIES += ["product_country", *(f"prod_category{n}" for n in range(1, 5))]


def read_clicks(path: Path) -> list[Journey]:
    """Criteo's Sponsored Search log. A sale whose delay is missing is put at its click."""
    journeys = []
    with gzip.open(path, "rt") as file:
        for number, row in enumerate(csv.DictReader(file)):
            time, sold = float(row["click_timestamp"]), row["Sale"] == "1"
            features = {name: row[name] for name in CATEGORIES}
            features["clicks"] = float(np.log1p(max(float(row["nb_clicks_1week"]), 0)))
            moment = time + max(float(row["time_delay_for_conversion"]), 0) if sold else None
            touches = [Touch(row["device_type"], time, features=features)]
            journeys.append(Journey(touches, str(number), row["user_id"], {}, sold, moment))
    return journeys


@cache
def stages(path: Path | None) -> tuple[JourneyTable, list[float], list[JourneyTable]]:
    """The final labels; and the moments of training, with what was known at each."""
    collect_less_often()
    market = LateMarket(60_000, days=60, launch_day=40, drift=0.5, seed=11)
    journeys = read_clicks(path) if path else market.journeys()
    final = known_at(journeys, None)
    moments = np.quantile(final.last_touch_times, np.linspace(0.5, 1, STEPS + 1)).tolist()
    return final, moments, [known_at(journeys, moment) for moment in moments[:-1]]


def replay(path: Path | None, kind: Kind, way: str, seed: int) -> list[float]:
    final, moments, known = stages(path)
    loss, times = way.split(",")[0], final.last_touch_times
    if way == FINAL_LABELS:
        past = (final.take(np.flatnonzero(times <= moment)) for moment in moments[:-1])
        known = [replace(table, delays=np.full(len(table), np.nan)) for table in past]
    config = TrainingConfig(kind, loss=loss, members=1, seed=seed, as_of=moments[0])
    trained, predictions, labels = Trained.afresh(known[0], config), [], []
    for step, (start, end) in enumerate(itertools.pairwise(moments)):
        if step and way != NEVER_UPDATED:
            trained = trained.updated(known[step], start)
        coming = final.take(np.flatnonzero((start < times) & (times <= end)))
        predictions.append(trained.predict(coming))
        labels.append(coming.converted)
    predicted, converted = np.concatenate(predictions), np.concatenate(labels)
    scores = score(predicted, predicted, Labels(converted, np.ones(len(converted))))
    return [scores.log_loss, scores.rce, scores.pr_auc, scores.predicted_over_actual]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clicks", type=Path, help="without it, a drifting simulated market")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    cases = list(itertools.product(TUNED.kinds, [*get_args(Loss), NEVER_UPDATED, FINAL_LABELS]))
    print(
        "| model | training | loss | RCE | PR-AUC | predicted/actual |\n|---|---|---|---|---|---|"
    )
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        runs = [
            [pool.submit(replay, options.clicks, *case, seed) for seed in range(options.seeds)]
            for case in cases
        ]
        for (kind, way), by_seed in zip(cases, runs, strict=True):
            figures = np.array([run.result() for run in by_seed])
            spreads = zip(figures.mean(0), figures.std(0, ddof=1), (4, 2, 3, 2), strict=True)
            cells = " | ".join(f"{mean:.{n}f} ± {std:.{n}f}" for mean, std, n in spreads)
            print(f"| {kind} | {way} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
