"""Budget plans, judged by running the shop again with the planned spend; and how long they take."""

import argparse
import multiprocessing
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import polars as pl
from scipy.optimize import linprog, minimize

from benchmarks.experiments import WITH_INTENT, calibrated, caused_in_middle, doubted, stated_tests
from benchmarks.serving import Remote, served
from benchmarks.shops import CHEAP, PLAIN, data_of, journeys_of, scorer_of
from swanpath.attribution.scoring import Scorer
from swanpath.client import Client
from swanpath.columnar.partition import Partition
from swanpath.planning.budgets import plan
from swanpath.planning.response import Prospects, prospects, query_of, sum_margins
from swanpath.reports.building import ReportModel, build_report, what_to_sum
from swanpath.runtime.process import collect_less_often
from swanpath.runtime.settings import SINGLE_THREADED
from swanpath.schemas.plans import PlanRequest
from swanpath.simulate.shop import CHANNELS, Shop

ASKED = PlanRequest(goal="conversions", max_change=0.3)
OTHERS = ["loyal,active", "odd-fading,sale", "synergy,active", "feeds,seasons", "receipts,active"]
OTHERS += ["once,active", "visits,active", "spells"]
_STEPS = np.array([0.7, 0.85, 1.15, 1.3])


@dataclass(frozen=True)
class Judged:
    kind: str
    # True gains, in orders.
    best: float
    earned: float
    by_last_touch: float
    promised: float
    interval: tuple[float, float]
    kept: bool


def prospects_of(partition: Partition, scorer: Scorer) -> tuple[Prospects, dict[str, float]]:
    """With last touch's conversions."""
    query, model = query_of(ASKED), ReportModel("m", scorer.model.manifest.config, [])
    margins = sum_margins(data_of(partition), what_to_sum(query, "UTC"), scorer)
    rule = build_report(
        margins.sums, query.model_copy(update={"method": ["last-touch"]}), "UTC", None, 0
    )
    return prospects(margins, query, "UTC", model, 0, None), {
        r.key: r.conversions for r in rule.rows
    }


def gain_of(shop: Shop, multiples: np.ndarray) -> float:
    return shop.orders_at(dict(zip(CHANNELS, multiples, strict=True))) - shop.orders_at({})


def best_gain(shop: Shop, spend: np.ndarray) -> float:
    """From each channel's true curve, and then run again as a whole."""
    today, powers = shop.orders_at({}), np.column_stack([_STEPS - 1, (_STEPS - 1) ** 2])
    gains = np.array(
        [[shop.orders_at({name: step}) - today for name in CHANNELS] for step in _STEPS]
    )
    slopes, bends = np.linalg.lstsq(powers, gains)[0]
    found = minimize(
        lambda change: -(slopes @ change + bends @ change**2),
        np.zeros(len(spend)),
        bounds=[(-0.3, 0.3)] * len(spend),
        constraints={"type": "eq", "fun": lambda change: change @ spend / spend.sum()},
    )
    return gain_of(shop, 1 + found.x)


def run(case: tuple[str, int, int]) -> list[Judged]:
    """A shop with intent is judged before and after tests of its doubtful channels."""
    collect_less_often()
    traits, people, seed = case
    shop = Shop([one for one in traits.split(",") if one], people, seed)
    journeys = list(journeys_of(shop.events()))
    partition, scorer = Partition.of(enumerate(journeys)), scorer_of(journeys, CHEAP)
    before, last_touch = prospects_of(partition, scorer)
    stages = {"plain" if traits in PLAIN else "other": before}
    if "intent" in traits:
        caused = caused_in_middle(shop, people, doubted(before.report))
        tests = stated_tests(
            caused, before.report.total.conversions / 3, np.random.default_rng(seed)
        )
        after, _ = prospects_of(partition, calibrated(partition, scorer, tests))
        stages = {"intent, before tests": before, "intent, after tests": after}
    costs = {row.key: row.spend for row in before.report.rows}
    spend, credit = (np.array([one[name] for name in CHANNELS]) for one in (costs, last_touch))
    by_rule = gain_of(shop, 1 + linprog(-credit, A_eq=[spend], b_eq=[0], bounds=(-0.3, 0.3)).x)
    best, judged = best_gain(shop, spend), []
    for kind, stage in stages.items():
        made = plan(stage.choices, ASKED)
        planned = {row.key: row.spend for row in made.rows}
        earned = gain_of(shop, np.array([planned[name] for name in CHANNELS]) / spend)
        judged.append(
            Judged(
                kind,
                max(best, earned),
                earned,
                by_rule,
                made.gain,
                made.gain_interval,
                made.keep_today,
            )
        )
        low, high = made.gain_interval
        print(
            f"{traits or 'plain'} {seed}: best {best:.0f}, earned {earned:.0f}, promised "
            f"{made.gain:.0f} ({low:.0f} to {high:.0f}); last touch {by_rule:.0f}",
            flush=True,
        )
    return judged


def summarise(title: str, some: list[Judged]) -> None:
    moved = [one for one in some if not one.kept]
    held = sum(one.interval[0] <= one.earned <= one.interval[1] for one in moved)
    print(
        f"{title}, {len(some)} plans: {fmean(one.earned / one.best for one in some):.0%} of the "
        f"best gain, {sum(one.earned < 0 for one in some)} lose; last touch "
        f"{fmean(one.by_last_touch / one.best for one in some):.0%}, "
        f"{sum(one.by_last_touch < 0 for one in some)} lose; the interval holds in {held} of the "
        f"{len(moved)} that move money"
    )


def time_plans(people: int, members: int) -> None:
    """A shop's touches are dealt out at random to 20 channels, with 25 campaigns each."""
    log = Shop(["active", "sale", "seasons"], people, seed=1).events()
    rng, place = (
        np.random.default_rng(0),
        log["channel"].replace_strict(CHANNELS, range(7), default=0).to_numpy(),
    )
    channel = (3 * place + rng.integers(0, 3, len(log))) % 20
    log = log.with_columns(
        pl.when(pl.col("type") == "touch").then(pl.format(form, pl.Series(codes))).alias(name)
        for name, form, codes in (
            ("channel", "channel {}", channel),
            ("campaign", "campaign {}", 25 * channel + rng.integers(0, 25, len(log))),
        )
    )
    with tempfile.TemporaryDirectory() as folder, served() as server, Client(server.url) as client:
        log.write_csv(file := Path(folder, "log.csv"))
        remote = Remote(server.url)
        remote.import_file(file)
        remote.train(members=members)
        for by in ("channel", "campaign"):
            seconds = []
            for question in ({}, {"max_change": 0.5}, {"target_roas": 0.1}):
                start = time.perf_counter()
                made = client.plan(by=by, **question)
                seconds.append(f"{time.perf_counter() - start:.1f} s")
            curves = sum(row["marginal_roas"] is not None for row in made["rows"])
            print(
                f"{len(made['rows'])} {by}s, {curves} with curves, {len(log):,} events: the first "
                f"plan {seconds[0]}, another {seconds[1]}, one for a target return {seconds[2]}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=60_000)
    parser.add_argument("--seed", type=int, default=301)
    parser.add_argument("--timed", action="store_true", help="only time plans")
    parser.add_argument("--members", type=int, default=4, help="if timed")
    options = parser.parse_args()
    if options.timed:
        time_plans(options.people, options.members)
        return
    os.environ.update(SINGLE_THREADED, POLARS_MAX_THREADS="1")
    kinds = enumerate([*PLAIN * 2, *OTHERS, *WITH_INTENT], options.seed)
    with multiprocessing.get_context("spawn").Pool() as pool:
        cases = [(traits, options.people, seed) for seed, traits in kinds]
        judged = [one for some in pool.imap(run, cases) for one in some]
    for kind in dict.fromkeys(one.kind for one in judged):
        summarise(kind, [one for one in judged if one.kind == kind])
    summarise("all", judged)


if __name__ == "__main__":
    main()
