"""An update's probabilities follow a rate that moves, and stay put where it only seems to."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.late_markets import LateMarket
from benchmarks.training import Trained, known_at
from swanpath.diagnostics.checks import assess
from swanpath.diagnostics.comparison import against_active
from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.model.ensemble import prepare_device
from swanpath.model.scaling import Labels
from swanpath.training.assembly import assemble
from swanpath.training.drift import recent_shift
from swanpath.training.snapshot import Snapshot


def shift_found(level, seed=0, days=40, piled_up=0):
    """`level` gives the true shift of the logit by the age in days. Conversions come late."""
    rng = np.random.default_rng(seed)
    ages = np.append(rng.uniform(0, days, 40_000), rng.uniform(0, 2, piled_up))
    logits, maturity = rng.normal(-2.5, 1, len(ages)), 1 - 0.6 * np.exp(-ages / 2)
    positive = rng.random(len(ages)) < expit(logits + level(ages)) * maturity
    positive[40_000:] = False
    ones = np.ones(len(ages))
    return recent_shift(expit(logits), Labels(positive, ones, maturity), ages * DAY, ones)


@pytest.mark.parametrize("now", [0.8, -0.8])
def test_it_finds_the_level_at_the_end(now):
    assert shift_found(lambda ages: now * (1 - ages / 20)) == pytest.approx(now, abs=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_chance_late_conversions_and_weekends_are_no_drift(seed):
    assert shift_found(lambda ages: 0, seed) == 0
    assert shift_found(lambda ages: 0.3 * (ages % 7 < 2), seed) == 0


def test_unfinished_journeys_and_a_short_history_are_no_drift():
    assert shift_found(lambda ages: 0, piled_up=8_000) == 0
    assert shift_found(lambda ages: 1 - ages / 5, days=10) == 0


def test_an_update_predicts_for_now_says_so_and_is_judged_on_the_past_without_that():
    market = LateMarket(30_000, days=48, launch_day=60, drift=1, seed=11)
    journeys, then, now = market.journeys(), market.day(42), market.day(48)
    config = TrainingConfig(loss="delayed-mixture", members=2, as_of=then)
    first, table = Trained.afresh(known_at(journeys, then), config), known_at(journeys, now)
    second = first.updated(table, now)
    assert first.model.manifest.calibration.drift == 0

    latest = table.take(np.flatnonzero(table.last_touch_times > market.day(44)))
    truth = market.frozen_at(latest, now).mean()
    lagging = second.model.over_history.member_probabilities(latest).mean()
    assert abs(second.predict(latest).mean() - truth) < abs(lagging - truth) / 2

    snapshot = Snapshot.of(table, replace(config, as_of=now))
    snapshot = snapshot.continuing(first.model.manifest.encoder, then)
    cpu, dead = prepare_device("cpu"), [False] * 3
    of_events = replace(snapshot, no_study="there are too few orders")
    assert assemble(of_events, snapshot.config, second.weights, cpu).manifest.calibration.drift == 0
    new = assess(snapshot, snapshot.config, second.weights, dead, cpu, lambda: None)
    verdicts = {check.name: check.status for check in new.checks}
    assert verdicts["drift"] == "review"
    assert "fail" not in verdicts.values()
    assert against_active(new, first.model, "its parent", 30 * DAY)[0]
