"""A report is the merge of its partitions' stored subtotals, however the journeys are cut."""

from datetime import date

import numpy as np
import pytest

from swanpath.attribution.scoring import Scorer
from swanpath.columnar.hashing import hash_text
from swanpath.columnar.partition import Partition, Span
from swanpath.columnar.scope import ReportData
from swanpath.columnar.spend import matched
from swanpath.domain.journey import DAY
from swanpath.reports import open_journeys
from swanpath.reports.building import what_to_sum
from swanpath.reports.sums import sum_up
from swanpath.schemas.datasets import OrderRule, Spend
from swanpath.schemas.reports import ReportQuery
from swanpath.tracking.daily import daily_of
from tests.support.data import END, late_market, parsed, trained
from tests.support.reports import METHODS, Stored, figures, roughly

SPEND = [Spend(date(2025, 3, 1), "STRONG", "a", 90), Spend(date(2025, 3, 2), "radio", None, 40)]
RULES = [OrderRule(channel="podcast", promo_codes=["pod*"])]


def data_of(parts, partitions):
    span = Span.joined([one.span for one in parts])
    return ReportData(lambda: partitions, matched(SPEND, partitions), span, str, RULES)


def cut(journeys, count):
    """Keeps each user's journeys together, under keys too large for a float."""
    keyed = list(enumerate(journeys, 2**62))
    return [
        Partition.of(one for one in keyed if hash_text(one[1].user_id) % count == number)
        for number in range(count)
    ]


@pytest.fixture(scope="module")
def journeys():
    rng, given = np.random.default_rng(0), late_market(900)
    for number, journey in enumerate(given):
        journey["user_id"] += "@example.com"
        journey["context"] = {"country": "DE" if number % 3 else "FR"}
        for touch in journey["touchpoints"]:
            touch |= {"campaign": "abc"[rng.integers(3)], "cost": rng.random()}
            touch["features"] = {"device": "phone" if rng.random() < 0.5 else "desk"}
        if "converted_at" in journey:
            journey |= {"value": 100 * rng.random(), "amounts": {"margin": rng.random()}}
            journey["promo_code"] = ["POD1", "Weak", journey["user_id"]][number % 3]
            # After the end of some partitions, and for a few after the end of all.
            later = {"channel": "weak", "time": journey["converted_at"] + 3 * DAY}
            journey["touchpoints"].append(later)
    return given


@pytest.fixture(scope="module")
def scorer(journeys):
    return Scorer("m", trained(journeys, as_of=END, members=2, epochs=1, interactions=False))


@pytest.mark.parametrize(
    "asked",
    [
        {"method": METHODS, "top_paths": 30},
        {"method": METHODS, "by": "campaign", "order": 3, "merge_repeats": True},
        {"method": METHODS, "by": "device", "amount": "margin", "segment": "country=DE"},
        {"method": "incremental,linear", "over": "week", "channel": "weak", "from": "2025-03-01"},
    ],
)
def test_any_cut_gives_the_same_sums(journeys, scorer, asked, monkeypatch):
    monkeypatch.setattr(open_journeys, "_SAMPLED_JOURNEYS", 30)
    query, every = what_to_sum(ReportQuery(**asked), "Asia/Kolkata"), parsed(journeys)
    whole = sum_up(data_of(cut(every, 1), cut(every, 1)), query, scorer)
    assert whole.credit["incremental"].expected[:-1].any()
    assert {row.channel for row in whole.self_reports[0].rows} >= {"weak", None}
    for count in (2, 9):
        parts = cut(every, count)
        merged = sum_up(data_of(parts, Stored(parts, {})), query, scorer)
        assert figures(merged) == roughly(figures(whole))


def test_any_cut_gives_the_same_daily_counts(journeys):
    whole, parts = cut(parsed(journeys), 1), cut(parsed(journeys), 40)
    one, merged = (daily_of(data_of(p, Stored(p, {})), "Asia/Kolkata") for p in (whole, parts))
    np.testing.assert_equal(vars(merged), vars(one))
    times = [touch["time"] for journey in journeys for touch in journey["touchpoints"]]
    assert max(times) > whole[0].span.last
    counted = sum(days.sum() for days in merged.touches.values())
    assert counted == pytest.approx(sum(time <= whole[0].span.last for time in times), abs=3)


def test_after_a_later_touch_only_its_partition_is_read(journeys, scorer, monkeypatch):
    monkeypatch.setattr(open_journeys, "_TO_THE_SECOND_UP_TO", 0)
    query = what_to_sum(ReportQuery(by="device", amount="margin", segment="country=DE"), "UTC")
    kept, expected = {}, []
    later = [
        {"user_id": "new", "touchpoints": [{"channel": "weak", "time": END + seconds}]}
        for seconds in (60, 120)
    ]
    for count in (1, 2):
        parts = cut(parsed([*journeys, *later[:count]]), 5)
        stored = Stored(parts, kept)
        expected.append(
            sum_up(data_of(parts, stored), query, scorer).credit["incremental"].expected
        )
    assert stored.read == {hash_text("new") % 5}
    # The others' open journeys have aged all the same.
    assert 0 < expected[1].sum() < expected[0].sum()


def test_what_is_stored_names_no_one(journeys, scorer):
    parts, kept = cut(parsed(journeys), 2), {}
    sum_up(data_of(parts, Stored(parts, kept)), what_to_sum(ReportQuery(), "UTC"), scorer)
    stored = b"".join(kept.values())
    assert b"strong" in stored
    assert b"example.com" not in stored
    assert not any(one.tobytes() in stored for one in parts[0].table.user_hashes)
