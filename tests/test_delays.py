"""The curve of delays, and a channel that is younger than its delays."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.delay_shapes import ratios
from benchmarks.late_markets import DELAYS, START, LateMarket
from benchmarks.training import Trained, known_at
from swanpath.columnar.table import tabulate
from swanpath.domain.journey import DAY, Journey, Touch
from swanpath.domain.training import TrainingConfig
from swanpath.model.delays import DelayCurve
from swanpath.model.ensemble import Networks
from swanpath.training.snapshot import Snapshot
from swanpath.training.warm_start import inherited
from tests.support.data import CPU


def converters(channel, delays, oldest):
    times = START - np.random.default_rng(len(delays)).uniform(0, oldest, len(delays)) * DAY
    return [
        Journey(
            [Touch(channel, time)], f"{channel}{n}", converted=True, converted_at=time + delay * DAY
        )
        for n, (time, delay) in enumerate(zip(times.tolist(), delays, strict=True))
    ]


def share_within(journeys, channel, *days):
    table = known_at(journeys, START)
    curve = DelayCurve.fit(table, table.counts, START)
    return curve.maturity(tabulate(Journey([Touch(channel, START - d * DAY)]) for d in days), START)


@pytest.mark.parametrize("shape", DELAYS)
def test_the_curve_finds_any_shape_though_long_delays_are_cut_off(shape):
    delays, days = DELAYS[shape](np.random.default_rng(0), 8000), (0.1, 1, 3, 6, 10, 40)
    truth = [(delays <= day).mean() for day in days]
    assert share_within(converters("A", delays, oldest=40), "A", *days) == pytest.approx(
        truth, abs=0.04
    )


def test_a_channel_has_its_own_curve_only_as_far_as_its_data_reaches():
    rng = np.random.default_rng(0)
    slow, new = (
        converters("slow", rng.exponential(5, 4000), 60),
        converters("new", rng.exponential(5, 900), 2),
    )
    fast = converters("fast", rng.exponential(0.2, 3000), 60)
    assert share_within(slow + fast, "fast", 1) == pytest.approx(0.99, abs=0.08)
    assert share_within(slow + fast, "slow", 1) == pytest.approx(0.18, abs=0.04)
    # All of its own conversions took under two days, which must not pass for its curve.
    assert share_within(slow + new, "new", 2) == pytest.approx(0.33, abs=0.04)


def test_sales_at_the_moment_of_the_touch_leave_nothing_to_wait_for():
    assert share_within(converters("A", np.zeros(50), 10), "A", 0, 1).tolist() == [1, 1]


def test_a_new_channel_is_valued_at_its_eventual_rate_afresh_and_after_an_update():
    found = ratios(LateMarket(60_000, days=24, launch_day=20, delays="humped", seed=5), members=2)
    assert found.pop("seen")[0] < 0.6
    # With 400 conversions seen and two members, chance alone moves the first by about 6%.
    for new, everyone in found.values():
        assert (new, everyone) == (pytest.approx(1, abs=0.15), pytest.approx(1, abs=0.05))


@pytest.fixture(scope="module")
def changing():
    """A channel that is stopped, and one with a campaign that comes after it."""
    rng, journeys = np.random.default_rng(0), []
    for n, day in enumerate(rng.uniform(0, 60, 20_000).tolist()):
        own = (
            Touch("old", START + day * DAY)
            if day < 30
            else Touch("new", START + day * DAY, "spring")
        )
        touch = own if n % 2 else Touch("steady", own.time)
        won = bool(rng.random() < {"old": 0.3, "new": 0.15, "steady": 0.04}[touch.channel])
        journeys.append(
            Journey([touch], str(n), converted=won, converted_at=touch.time + 60 if won else None)
        )
    config = TrainingConfig(loss="delayed-feedback", members=2, epochs=4, as_of=START + 30 * DAY)
    return journeys, Trained.afresh(known_at(journeys, config.as_of), config)


def test_an_update_starts_from_the_same_answers(changing):
    journeys, first = changing
    old, table = first.model.manifest, known_at(journeys, None)
    encoder = (
        Snapshot.of(table, replace(old.config, as_of=START + 60 * DAY))
        .continuing(old.encoder, 0)
        .encoder
    )
    assert [field.labels for field in encoder.touch.categories] == [
        ["new", "old", "steady"],
        ["spring"],
    ]
    grown = Networks(
        old.config, encoder, [inherited(w, old.encoder, encoder) for w in first.weights], CPU
    )
    assert grown.member_logits(table) == pytest.approx(first.model.networks.member_logits(table))


def test_updates_learn_what_is_new_and_keep_what_is_old(changing):
    journeys, model = changing
    for day in range(35, 61, 5):
        model = model.updated(known_at(journeys, START + day * DAY), START + day * DAY)
    touches = [Touch("old", START), Touch("new", START, "spring"), Touch("steady", START)]
    assert model.predict(tabulate(Journey([t]) for t in touches)) == pytest.approx(
        [0.3, 0.15, 0.04], rel=0.2
    )
