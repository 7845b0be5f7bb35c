"""Curves, the optimiser, and plans from curves that are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from benchmarks import plans as benchmark
from swanpath.attribution.shapley import shapley
from swanpath.columnar.table import tabulate
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DAY, Journey, Touch
from swanpath.planning.budgets import Choices, plan
from swanpath.planning.curves import Responses, price_elasticity, share_at, slope_at
from swanpath.planning.optimiser import Problem
from swanpath.schemas.plans import PlanRequest
from swanpath.schemas.reports import Row
from swanpath.timelines.credit import timeline_shares
from swanpath.timelines.curves import ChannelTest, Findings, TimelineCurves


def problem(credit, elasticity, price=0.0, today=100.0, change=10):
    credit = np.array(credit, float)
    today, elasticity, price = (
        np.broadcast_to(one, credit.shape).astype(float) for one in (today, elasticity, price)
    )
    return Problem(
        today, credit, credit, elasticity, price, today * max(1 - change, 0), today * (1 + change)
    )


def test_the_optimiser_finds_optima_that_are_known():
    # With credit c times the square root of spend, the best spend goes with c squared.
    roots = problem([100, 200, 300], 1, price=1)
    assert roots.for_budget(280) == pytest.approx([20, 80, 180], rel=1e-6)
    assert roots.at_marginal(0.5) == pytest.approx([100, 400, 900], rel=1e-6)
    assert roots.for_return(2, 0, 0) == pytest.approx([25, 100, 225], rel=1e-6)
    # Straight lines fill up in order, equal ones share, and one that does harm is emptied.
    lines = problem([300, 100, 100, 0, -50], 1, change=0.5)
    assert lines.for_budget(470) == pytest.approx([150, 110, 110, 50, 50])
    assert lines.for_budget(650) == pytest.approx([150, 150, 150, 150, 50])
    assert lines.for_return(9, 0, 0) is None
    assert lines.best_return(0, 0) == pytest.approx(525 / 350)
    # The best average is not the best margin.
    assert problem([500, 200], [0.1, 0.9], change=0.3).for_budget(200) == pytest.approx([70, 130])
    # Beyond today's spend, only the credit that is sure counts.
    doubted = replace(problem([300, 200], 1, change=0.3), sure_credit=np.array([100.0, 200]))
    assert doubted.for_budget(200) == pytest.approx([100, 100])


@pytest.mark.parametrize("seed", range(4))
def test_no_order_matters_and_a_general_solver_does_no_better(seed):
    rng = np.random.default_rng(seed)
    arrays = [
        rng.lognormal(5, 1, 12),
        rng.uniform(0.2, 1, 12),
        rng.uniform(0, 0.5, 12),
        rng.lognormal(5, 1, 12),
    ]
    own, order = problem(*arrays, change=0.8), rng.permutation(12)
    best = own.for_budget(budget := 1.1 * own.today.sum())
    assert best.sum() == pytest.approx(budget, rel=1e-9)
    assert problem(*(one[order] for one in arrays), change=0.8).for_budget(budget) == pytest.approx(
        best[order], rel=1e-6
    )
    other = minimize(
        lambda multiples: -own.earned(multiples * own.today) / 100,
        np.full(12, 1.1),
        bounds=[(0.2, 1.8)] * 12,
        constraints={"type": "eq", "fun": lambda multiples: multiples @ own.today / budget - 1},
        tol=1e-13,
    )
    assert best == pytest.approx(other.x * own.today, rel=1e-3)


def test_a_curves_slope_is_that_of_its_height():
    multiples, shape = np.array([0.3, 1, 1.7]), (np.array(0.6), np.array(0.25))
    rise = (share_at(multiples + 1e-6, *shape) - share_at(multiples - 1e-6, *shape)) / 2e-6
    assert slope_at(multiples, *shape) == pytest.approx(rise, rel=1e-6)


def test_the_price_is_estimated_only_where_spend_varies():
    rng = np.random.default_rng(0)
    touches = 400 * rng.lognormal(0, 0.4, 60)
    assert price_elasticity(0.01 * touches**1.3, rng.poisson(touches)) == pytest.approx(
        0.3, abs=0.06
    )
    assert price_elasticity(0.5 * touches, rng.poisson(touches)) == pytest.approx(0, abs=0.05)
    steady = rng.poisson(15, 60)
    assert price_elasticity(0.5 * steady, steady) is None
    assert price_elasticity(touches[:9], touches[:9]) is None


def test_a_marginal_share_is_what_leaving_the_touch_out_loses(tuned_model):
    findings = Findings(
        lookback=30 * DAY,
        channels=[ChannelTest(name="a")],
        orders=1,
        looks_back=False,
        arrivals=False,
        departures=False,
    )
    curves = TimelineCurves(
        findings=findings,
        shapes=np.array([[[20, 25]]]),
        sizes=np.array([[[1.0, 0.5]]]),
        campaign_weights=np.empty((1, 0)),
    )

    def shares(days, marginal=False):
        table, now = (
            tabulate([Journey([Touch("a", day * DAY) for day in days])]),
            np.array([3 * DAY]),
        )
        one = np.zeros(1, np.int64)
        return next(timeline_shares(curves, table, one, now, one, now, marginal)).shares[0]

    rates = [1 / (1 - shares(days).sum()) for days in ([0, 1, 2], [1, 2], [0, 2], [0, 1])]
    assert shares([0, 1, 2], True) == pytest.approx(
        [1 - rate / rates[0] for rate in rates[1:]], rel=1e-4
    )
    # Of two touches, the Shapley values differ by as much as the losses do.
    table = tabulate([Journey([Touch("strong"), Touch("weak")]), Journey([Touch("strong")])])
    values, losses = (shapley(tuned_model, table, marginal) for marginal in (False, True))
    assert losses[:, 0] - losses[:, 1] == pytest.approx(values[:, 0] - values[:, 1])
    assert losses[:, 2] == pytest.approx(values[:, 2])
    assert losses[:, 0] != pytest.approx(values[:, 0])


def choices(draws, doubtful=(), has_values=True, others=()):
    """Rows a, b, ... with a spend of 1,000 each, and conversions that are worth 10."""
    draws = np.array(draws, float)[:, None] * np.array([1, 10])[:, None]
    size, nothing = draws.shape[-1], np.zeros(draws.shape[1:])
    rows = [row("abcdef"[n], draws[:, 0, n].mean(), 1000) for n in range(size)]
    caps = {one.key: "doubtful" if one.key in doubtful else None for one in rows}
    responses = Responses(
        *(rows, np.full(size, 1000.0), draws, np.full((len(draws), size), 0.8), np.zeros(size)),
        *(["assumed"] * size, np.full(size, 1.1), 1, np.stack([nothing] * 2)),
        *(nothing, nothing, np.arange(size), has_values),
    )
    return Choices(responses, list(others), caps)


def row(key, conversions, spend):
    unknown = dict.fromkeys(("cost_per_conversion", "roas", "roas_interval"))
    return Row(
        key=key,
        conversions=conversions,
        value=10 * conversions,
        spend=spend,
        too_little_data=False,
        **unknown,
    )


CLEAR = [[400 + n, 200 - n, 50 + n] for n in (-9, 9, -4, 4)]


def planned(given, **asked):
    made = plan(given, PlanRequest(**asked))
    return made, {one.key: (round(one.spend), one.bound) for one in made.rows}


def test_bounds_are_respected_and_named():
    others = [(row("organic", 900, None), "no-spend"), (row("tv", 0, 500), "not-measured")]
    given = choices(CLEAR, others=others)
    made, rows = planned(given)
    assert rows == {
        "a": (1300, "max"),
        "b": (1000, None),
        "c": (700, "min"),
        "tv": (500, "not-measured"),
        "organic": (0, "no-spend"),
    }
    assert (made.goal, made.budget, made.chance_of_gain > 0.99) == (
        "value",
        pytest.approx(3500),
        True,
    )
    assert made.gain == pytest.approx(sum(one.value - one.value_now for one in made.rows))
    assert made.headline.startswith("Moving 300 from c to a should gain")
    rows = planned(given, fixed=["a"], bounds={"c": {"min": 100}, "b": {"max": 1500}})[1]
    assert [rows[key] for key in "abc"] == [(1000, "fixed"), (1500, "max"), (500, None)]
    assert planned(given, budget=4000)[0].budget == pytest.approx(4000)
    assert planned(given, target_roas=1.8, max_change=2)[0].roas == pytest.approx(1.8)
    made, rows = planned(given, margin=0.5, max_change=2)
    assert [one.marginal_roas for one in made.rows[:2]] == pytest.approx([2, 2])
    assert made.profit.gain == pytest.approx(0.5 * made.gain - made.budget + made.budget_now)
    made, rows = planned(given, spend={"a": 0, "c": 2000})
    assert (rows["a"], rows["b"], made.chance_of_gain < 0.01) == ((0, None), (1000, None), True)


def test_doubt_holds_money_back():
    made, rows = planned(choices(CLEAR, doubtful="a"))
    assert (rows["a"], rows["b"], made.experiments) == ((1000, "doubtful"), (1300, "max"), ["a"])
    assert "experiment" in made.warnings[0]
    assert planned(choices(CLEAR, doubtful="c"))[1]["c"] == (700, "min")
    assert planned(choices(CLEAR, doubtful="abc"))[0].keep_today
    # Those who chose it think much of it, and those who judge it do not.
    made, rows = planned(choices([[300, 100], [310, 90], [190, 210], [205, 200]]))
    assert (made.keep_today, made.gain, rows["a"]) == (True, 0, (1000, None))
    assert made.headline.startswith("Keep today's split")


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"budget": 5000}, "allow from 2,100 to 3,600, and not 5,000"),
        ({"budget": 3700}, "a can get no more than today"),
        ({"bounds": {"b": {"min": 2000}}}, "bounds: the bounds allow from 3,400"),
        ({"target_roas": 9}, "the best returns 2.44"),
        ({"fixed": ["A"]}, "no 'A'; did you mean 'a'?"),
        ({"spend": {"seo": 5}}, "'seo' must stay at 0, since it has no spend"),
    ],
)
def test_what_cannot_be_planned_says_what_would_do(asked, words):
    with pytest.raises(InvalidInput) as refused:
        planned(choices(CLEAR, "a", others=[(row("seo", 9, None), "no-spend")]), **asked)
    assert words in str(refused.value)


def test_without_values_the_goal_is_conversions():
    given = choices(CLEAR, has_values=False)
    assert (planned(given)[0].goal, planned(given)[0].rows[0].marginal_roas) == (
        "conversions",
        None,
    )
    for asked in ({"goal": "value"}, {"margin": 0.3}, {"target_roas": 2}):
        with pytest.raises(InvalidInput, match="have no values"):
            planned(given, **asked)


def test_a_plan_gains_when_the_shop_is_run_again():
    (judged,) = benchmark.run(("loyal", 6_000, 1))
    assert judged.earned > 0.6 * judged.best > 0
    assert judged.interval[0] < judged.earned < judged.interval[1]
