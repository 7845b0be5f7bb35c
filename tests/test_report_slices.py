"""Rows, dates, spend and intervals."""

import csv
import io
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DAY
from swanpath.exports.spreadsheets import to_csv
from swanpath.schemas.datasets import Spend
from tests.support.data import EFFECTS, START, market, timed
from tests.support.reports import METHODS, RULES, column, lost, report, sections, won


def touch(channel, day, **fields):
    return {"channel": channel, "time": f"2025-01-{day:02}T12:00:00Z", **fields}


SHOP = [
    {
        "touchpoints": [
            touch("A", 5, cost=1, campaign="spring", features={"size": 2}),
            touch("B", 10, cost=2),
            touch("C", 12, cost=4),
        ],
        "converted_at": "2025-01-11T03:00:00Z",
        "value": 60,
    },
    {"touchpoints": [touch("A", 10, cost=9, campaign="spring")]},
]


@pytest.mark.parametrize("method", METHODS)
def test_a_day_is_a_day_in_the_time_zone(method, tuned_model):
    def conversions(timezone):
        tenth = {"from": "2025-01-10", "to": "2025-01-10"}
        return report(SHOP, method, tuned_model, timezone=timezone, **tenth).total.conversions

    assert (conversions("America/Chicago"), conversions("UTC")) == (1, 0)


def test_days_follow_a_change_of_the_clocks():
    moments = [
        "2025-03-09T05:59:59Z",
        "2025-03-09T06:00:00Z",
        "2025-03-10T04:59:59Z",
        "2025-03-10T05:00:00Z",
    ]
    answer = report(
        [won("A", converted_at=m) for m in moments], "linear", by="day", timezone="America/Chicago"
    )
    assert column(answer) == {"2025-03-08": 1, "2025-03-09": 2, "2025-03-10": 1}


@pytest.mark.parametrize(
    ("by", "conversions", "spend"),
    [
        ("channel", {"A": 0.5, "B": 0.5, "C": 0}, {"A": 10, "B": 2, "C": 4}),
        ("campaign", {"spring": 0.5, None: 0.5}, {"spring": 10, None: 6}),
        ("size", {"2": 0.5, None: 0.5}, {"2": 1, None: 15}),
        ("week", {"2024-12-30": 0, "2025-01-06": 1}, {"2024-12-30": 1, "2025-01-06": 15}),
    ],
)
def test_rows_and_their_spend(by, conversions, spend):
    answer = report(SHOP, "linear", by=by)
    assert (column(answer), column(answer, "spend")) == (conversions, spend)


def test_spend_goes_by_the_touchs_date_and_counts_weigh_it():
    journeys = [SHOP[0], SHOP[1] | {"count": 2}]
    answer = report(journeys, "linear", **{"from": "2025-01-06", "to": "2025-01-11"})
    assert column(answer, "spend") == {"A": 18, "B": 2, "C": None}
    assert column(answer, "roas") == {"A": 30 / 18, "B": 15, "C": None}
    assert column(answer, "cost_per_conversion") == {"A": 36, "B": 4, "C": None}


def test_the_spend_table_replaces_the_costs_of_the_channels_it_names():
    spend = [
        Spend(date(2025, 1, day), channel, None, 100)
        for day, channel in [(1, "A"), (2, "A"), (3, "TV")]
    ]
    answer = report(SHOP, "linear", spend=spend)
    assert column(answer, "spend") == {"A": 200, "B": 2, "C": 4, "TV": 100}
    unmatched = "The spend on 'TV' matches no channel of the touches."
    assert answer.warnings[0] == unmatched
    assert "300.00 is on days outside the log's, 2025-01-05 to 2025-01-11" in answer.warnings[1]
    later = report(SHOP, "linear", spend=spend, **{"from": "2025-01-02"})
    assert column(later, "spend")["A"] == 100


def test_spend_that_is_known_only_in_part_is_named():
    answer = report([*SHOP, {"touchpoints": [touch("B", 3)]}], "linear")
    assert answer.warnings == [
        "Only some touches of 'B' have a cost, so their return is overstated."
    ]


def test_what_cannot_be_sliced_is_refused():
    with pytest.raises(InvalidInput, match="no date, such as 'bare'"):
        report([*SHOP, won("A", id="bare")], "linear", to="2025-02-01")
    with pytest.raises(InvalidInput, match=r"features\.size"):
        report(SHOP, "linear", by="colour")


def test_top_paths_and_thin_rows():
    answer = report(
        [won("AB", count=40), lost("AB", count=160), won("CC", count=29), lost("D")], "linear"
    )
    paths = [(path.path, path.conversions, path.conversion_rate) for path in answer.top_paths]
    assert paths == [(["A", "B"], 40, 0.2), (["C", "C"], 29, 1)]
    assert column(answer, "too_little_data") == {"A": False, "B": False, "C": True, "D": True}


def test_orders_with_no_touch_change_only_the_unattributed_and_the_total(tuned_model):
    journeys = market(1000)
    reports = (
        report(data, METHODS, tuned_model) for data in (journeys, [*journeys, won("", count=50)])
    )
    for before, after in zip(*map(sections, reports), strict=True):
        assert (after.rows, after.baseline) == (before.rows, before.baseline)
        assert (
            after.unattributed.conversions
            == after.total.conversions - before.total.conversions
            == 50
        )


def test_learned_rows_have_intervals_that_include_the_luck_of_the_converters(tuned_model):
    # Attention on a lone touch is 1 in every member, so only the Poisson error of 400 remains.
    (row,) = report([won(["weak"], count=400, value=2)], "attention", tuned_model).rows
    low, high = row.conversions_interval
    assert (low + high) / 2 == pytest.approx(400)
    assert (high - low) / 2 == pytest.approx(1.895 * 20, rel=0.001)  # Student's t for 8 members
    assert row.value_interval == pytest.approx((2 * low, 2 * high))

    answer = report(market(20_000), "incremental", tuned_model)
    low, high = column(answer, "conversions_interval")["useless"]
    assert low < 0 < high < column(answer, "conversions_interval")["strong"][0]


def test_a_channel_that_the_model_never_saw_is_named(tuned_model):
    assert (
        "'podcast'" in report([won(["podcast"], value=1)], "incremental", tuned_model).warnings[0]
    )


def dated_journey(channels, converted, count, value, day):
    journey = timed(*channels, count=count, value=value)
    for number, one in enumerate(journey["touchpoints"]):
        one["time"] += day * DAY
        one["campaign"] = [None, "x", "y"][number % 3]
    # Three hours in, so that the last touches of long journeys come too late.
    return journey | ({"converted_at": START + day * DAY + 3 * 3600} if converted else {})


dated_journeys = st.builds(
    dated_journey,
    st.lists(st.sampled_from(list(EFFECTS)), min_size=1, max_size=9),
    st.booleans(),
    st.floats(0.01, 1000),
    st.none() | st.floats(0, 500),
    st.integers(0, 15),
)


@settings(max_examples=60)
@given(
    journeys=st.lists(dated_journeys, max_size=10),
    by=st.sampled_from(["channel", "campaign", "day", "week"]),
    timezone=st.sampled_from(["UTC", "Pacific/Kiritimati", "America/St_Johns"]),
    last=st.dates(date(2025, 2, 18), date(2025, 3, 8)),
)
def test_totals_reconcile_in_every_slice(tuned_model, journeys, by, timezone, last):
    journeys = [*journeys, won("", converted_at=START, value=7)]
    methods = [
        m for m in METHODS if by in ("channel", "campaign") or m not in ("markov", "shapley")
    ]
    ranges = [{}, {"to": str(last)}, {"from": str(date.fromordinal(last.toordinal() + 1))}]
    whole, *halves = (
        report(journeys, methods, tuned_model, timezone=timezone, by=by, **r) for r in ranges
    )
    for name in ("conversions", "value"):
        assert sum(getattr(half.total, name) for half in halves) == pytest.approx(
            getattr(whole.total, name)
        )
        for section in (section for answer in (whole, *halves) for section in sections(answer)):
            parts = [*section.rows, section.baseline, section.unattributed]
            total = getattr(section.total, name)
            assert np.sum([getattr(part, name) for part in parts]) == pytest.approx(total, abs=1e-6)


def test_csv_has_the_methods_side_by_side_and_keeps_text_as_text():
    names = ["=1+1", "@x", " -2", 'a,"b"\nc', "total"]
    rows = list(csv.DictReader(io.StringIO(to_csv(report([won(names)], RULES)))))
    keys = {row["key"]: row for row in rows if row["kind"] == "row"}
    assert set(keys) == {"'=1+1", "'@x", "' -2", 'a,"b"\nc', "total"}
    assert (keys["total"]["last-touch_conversions"], keys["total"]["linear_value"]) == (
        "1.0",
        "0.2",
    )
    assert [row["kind"] for row in rows[5:9]] == ["baseline", "unattributed", "total", "warning"]
