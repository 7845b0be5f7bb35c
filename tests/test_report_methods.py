"""The methods that need no model, against answers worked out by their definitions."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DAY
from tests.support.data import START
from tests.support.reports import RULES, column, lost, report, sections, won

AGED = {
    "touchpoints": [
        {"channel": channel, "time": START - age * DAY}
        for channel, age in zip("ABCD", (9, 6, 0, 0), strict=True)
    ],
    "converted": True,
    "value": 50,
}


@pytest.mark.parametrize(
    ("journeys", "method", "options", "values"),
    [
        ([won("ABAC")], "linear", {}, {"A": 0.5, "B": 0.25, "C": 0.25}),
        ([won("ABAC")], "shapley", {}, {"A": 1 / 3, "B": 1 / 3, "C": 1 / 3}),
        ([won("AB")], "first-touch", {}, {"A": 1, "B": 0}),
        ([won("AB", count=2.5, value=2)], "last-touch", {}, {"A": 0, "B": 5}),
        (
            [won(["A", "Direct"]), won(["(direct)"])],
            "last-non-direct",
            {},
            {"A": 1, "Direct": 0, "(direct)": 1},
        ),
        ([won("AB")], "last-non-direct", {"direct": ["b"]}, {"A": 1, "B": 0}),
        ([won("ABCD", value=100)], "position", {}, {"A": 40, "B": 10, "C": 10, "D": 40}),
        ([won("AB"), won("C")], "position", {}, {"A": 0.5, "B": 0.5, "C": 1}),
        (
            [won("ABC", value=100)],
            "position",
            {"first_weight": 0.3, "last_weight": 0.5},
            {"A": 30, "B": 20, "C": 50},
        ),
        (
            [won("AB"), won("C")],
            "position",
            {"first_weight": 0, "last_weight": 0},
            {"A": 0.5, "B": 0.5, "C": 1},
        ),
        ([AGED], "time-decay", {}, {"A": 6.92, "B": 9.32, "C": 16.88, "D": 16.88}),
        (
            [AGED],
            "time-decay",
            {"half_life_days": 3},
            {"A": 2.63, "B": 5.26, "C": 21.05, "D": 21.05},
        ),
        ([won("AB", value=100)], "markov", {}, {"A": 50, "B": 50}),
        ([won("AB"), lost("BA")], "markov", {}, {"A": 1 / 3, "B": 2 / 3}),
        ([won("A", value=90), won("B", value=10)], "markov", {}, {"A": 90, "B": 10}),
    ],
)
def test_known_answers(journeys, method, options, values):
    assert column(report(journeys, method, **options), "value") == pytest.approx(values, abs=0.005)


def test_the_value_of_a_journey_that_failed_is_left_out_with_a_warning():
    answer = report([won("AB", count=2, value=50), lost("C", count=5, value=8)], "linear")
    assert column(answer, "value") == {"A": 50, "B": 50, "C": 0}
    assert answer.warnings == [
        "5 journeys have a value but did not convert; that value is left out."
    ]


def test_missing_values_and_missing_times_are_named():
    first, second = report([won("AB")], "time-decay").warnings
    assert "count as 1" in first
    assert "no times" in second


@pytest.mark.parametrize("method", RULES)
def test_an_order_with_no_touch_is_unattributed(method):
    answer = report([won("A"), won("")], method)
    assert column(answer) == {"A": 1}
    assert (answer.unattributed.conversions, answer.total.conversions) == (1, 2)


@pytest.mark.parametrize("journeys", [[], [won("")], [lost("A")]])
def test_a_dataset_with_nothing_to_credit_has_a_report(journeys):
    for section in sections(report(journeys, RULES)):
        assert sum(column(section).values()) == 0


def chance_of_converting(journeys, order, removed):
    """The chain written out as a matrix, with every move into `removed` dropped."""
    moves = defaultdict(Counter)
    for journey in journeys:
        seen = tuple(touch["channel"] for touch in journey["touchpoints"])
        states = [seen[max(0, end - order) : end] for end in range(len(seen) + 1)]
        for here, there in itertools.pairwise([*states, journey.get("converted", False)]):
            moves[here][there] += journey["count"]
    states = list(moves)
    chances = np.array([[moves[a][b] / moves[a].total() for b in [*states, True]] for a in states])
    chances[:, [state[-1:] == (removed,) for state in states] + [False]] = 0
    return np.linalg.solve(np.eye(len(states)) - chances[:, :-1], chances[:, -1])[states.index(())]


def random_journeys(size, channels, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (won if rng.random() < 0.3 else lost)(
            [channels[c] for c in rng.integers(len(channels), size=rng.integers(1, 7))],
            count=rng.uniform(0.5, 4),
        )
        for _ in range(size)
    ]


@pytest.mark.parametrize("order", [1, 2, 3])
def test_markov_equals_removing_each_channel_in_turn(order):
    journeys = random_journeys(150, "ABCD")
    whole = chance_of_converting(journeys, order, removed=None)
    effects = {c: 1 - chance_of_converting(journeys, order, c) / whole for c in "ABCD"}
    answer = report(journeys, "markov", order=order)
    scale = answer.total.conversions / sum(effects.values())
    assert column(answer) == pytest.approx({c: scale * effect for c, effect in effects.items()})


def test_shapley_equals_the_mean_gain_over_every_order_of_channels():
    journeys = random_journeys(60, "ABCD")

    def worth(coalition):
        covered = [j for j in journeys if all(t["channel"] in coalition for t in j["touchpoints"])]
        return sum(journey["count"] for journey in covered if journey.get("converted"))

    expected = Counter()
    for order in itertools.permutations("ABCD"):
        for place, channel in enumerate(order):
            expected[channel] += (worth(order[: place + 1]) - worth(order[:place])) / 24
    assert column(report(journeys, "shapley")) == pytest.approx(dict(expected))


def test_a_thousand_players_work_or_are_refused_with_the_reason():
    journeys = random_journeys(3000, [f"c{n}" for n in range(1000)])
    for section in sections(report(journeys, RULES)):
        assert len(section.rows) == 1000
        assert sum(column(section).values()) == pytest.approx(section.total.conversions)
    with pytest.raises(InvalidInput, match="lower the order"):
        report(journeys, "markov", order=2)


small_markets = st.lists(
    st.builds(
        lambda kind, channels, count: kind(channels, count=count),
        st.sampled_from([won, lost]),
        st.lists(st.sampled_from("ABCD"), max_size=6),
        st.floats(0.01, 1000),
    ),
    max_size=12,
)


@given(small_markets, st.randoms(use_true_random=False), st.permutations("WXYZ"), st.integers(1, 3))
def test_neither_order_nor_names_matter(journeys, random, names, order):
    rename = dict(zip("ABCD", names, strict=True))
    other = [
        journey
        | {"touchpoints": [{"channel": rename[t["channel"]]} for t in journey["touchpoints"]]}
        for journey in random.sample(journeys, len(journeys))
    ]
    reports = (sections(report(data, RULES, order=order)) for data in (journeys, other))
    for before, after in zip(*reports, strict=True):
        renamed = {rename[key]: credit for key, credit in column(before).items()}
        assert column(after) == pytest.approx(renamed, rel=1e-6, abs=1e-6)
        assert min(renamed.values(), default=0) >= 0
