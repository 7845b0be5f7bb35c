"""A web shop's budgeted channels: their flights, saturation and carryover.

No curve here is a Hill curve, or a geometric or gamma adstock, since mix models assume those.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from swanpath.simulate.demand import REGIONS, Array, Demand, periods, wander
from swanpath.simulate.kinds import WebShopTrait

_LONGEST_LAG = 84


@dataclass(frozen=True)
class _Usual:
    """The usual values for a kind of channel. Each shop draws its own around these."""

    daily_spend: float
    # The chance that it runs in flights, and is off between them.
    flighted: float
    # Of the people it prompts, the share who click.
    click_share: float
    # The median days until the others come.
    lag: float
    # Accidental and idle clicks for each unit of spend.
    stray_clicks: float


_USUAL = {
    "paid social": _Usual(370, flighted=0.1, click_share=0.3, lag=2.5, stray_clicks=0.45),
    "video": _Usual(170, flighted=0.6, click_share=0.1, lag=5, stray_clicks=0.12),
    "display": _Usual(120, flighted=0.3, click_share=0.15, lag=3, stray_clicks=0.5),
    "tv": _Usual(170, flighted=1, click_share=0, lag=7, stray_clicks=0),
}
BUDGETED = tuple(_USUAL)


class Medium:
    """A budgeted channel. Its methods take spend by day and region, and answer in that shape."""

    def __init__(self, name: str, spend: Array, demand: Demand, rng: Generator) -> None:
        usual, self.spend = _USUAL[name], spend
        # Revenue for each unit of spend. One channel in ten is a dud.
        self.roas = float(np.clip(rng.lognormal(math.log(1.35), 0.55), 0.3, 4))
        self.roas *= rng.uniform(0, 0.1) if rng.random() < 0.1 else 1
        self.click_share = min(usual.click_share * rng.lognormal(0, 0.4), 0.7)
        # How readily its people buy, beside those who come unprompted.
        self.keenness = rng.lognormal(-0.1, 0.18)
        self.click_keenness = self.keenness * rng.uniform(0.5, 1)
        self._saturation = _draw_saturation(rng)
        self._adstock = _draw_adstock(rng, usual.lag * rng.lognormal(0, 0.45))
        self._saturates_daily = rng.random() < 0.5
        self._stray_clicks = usual.stray_clicks * rng.lognormal(0, 0.3)
        self._intercepts = usual.click_share * rng.uniform(0.04, 0.2)
        # Auctions cost more in the high season, and creatives and regions differ in effect.
        self._price = (wander(rng, (demand.days,), 0.06, 20) * demand.season**0.2)[:, None]
        self._quality = wander(rng, (demand.days, 1), 0.08, 60) * rng.lognormal(0, 0.12, REGIONS)
        self._population = demand.population
        daily = spend.sum(1)
        self._usual_spend = daily[daily > 0].mean() * demand.population

    def prompted(self, spend: Array) -> tuple[Array, Array]:
        """Returns the people who click at once and those who come later, up to a common factor."""
        pressure = self._pressure(spend)
        now = self._saturation(pressure)
        if self._saturates_daily:
            later = self._carried(now)
        else:
            later = self._saturation(self._carried(pressure))
        reach = self._quality * self._population
        return self.click_share * now * reach, (1 - self.click_share) * later * reach

    def stray_clicks(self, spend: Array) -> Array:
        return np.asarray(self._stray_clicks * spend / self._price)

    def intercepted(self, spend: Array) -> Array:
        """Returns the chance that someone who was coming anyway comes by a click on this ad."""
        return np.asarray(self._intercepts * -np.expm1(-self._pressure(spend)))

    def _pressure(self, spend: Array) -> Array:
        """Returns impressions a head, where 1 is a usual day on air."""
        return np.asarray(spend / self._price / self._usual_spend)

    def _carried(self, daily: Array) -> Array:
        return np.column_stack([np.convolve(one, self._adstock)[: len(one)] for one in daily.T])


def draw_media(
    traits: Collection[WebShopTrait], demand: Demand, size: float, rng: Generator
) -> dict[str, Medium]:
    plans = [
        _draw_plan(usual, WebShopTrait.STEADY in traits, demand.days, own)
        for usual, own in zip(_USUAL.values(), rng.spawn(len(_USUAL)), strict=True)
    ]
    splits = [_draw_split(demand.days, rng) for _ in plans]
    leader, follower = rng.choice(len(plans), 2, replace=False)
    if WebShopTrait.TOGETHER in traits:
        plans[follower], splits[follower] = plans[leader], splits[leader]
    # Ads for a promotion start two days before it.
    is_pushed = np.convolve(demand.is_promotion, np.ones(3))[2:] > 0
    media = {}
    for (name, usual), plan, split in zip(_USUAL.items(), plans, splits, strict=True):
        with_demand = demand.season ** rng.uniform(1, 2) * (1 + rng.uniform(0.3, 1) * is_pushed)
        # Platforms deliver a little more or less than the day's budget.
        daily = plan * wander(rng, (demand.days,), 0.06, 1.5)
        daily *= with_demand if WebShopTrait.SEASONAL in traits else 1
        shares = demand.population * (split if WebShopTrait.REGIONAL in traits else 1)
        spend = daily[:, None] * shares
        budget = size * usual.daily_spend * rng.lognormal(0, 0.3)
        media[name] = Medium(name, spend * budget / spend.sum(1).mean(), demand, rng)
    return media


def _draw_plan(usual: _Usual, is_steady: bool, days: int, rng: Generator) -> Array:
    """Returns the daily budget, up to a factor."""
    if is_steady:
        return rng.lognormal(0, 0.05, days)[periods(rng, days, 60, 120)]
    if rng.random() < usual.flighted:
        on, off = rng.integers(12, 43, days), rng.integers(14, 64, days)
        period = np.repeat(np.arange(2 * days), np.column_stack([on, off]).ravel())
        period = period[rng.integers(60) :][:days]
        return np.asarray(rng.lognormal(0, 0.35, days)[period] * (period % 2 == 0))
    levels = rng.lognormal(0, rng.uniform(0.25, 0.5), days) * (rng.random(days) > 0.05)
    return np.asarray(levels[periods(rng, days, 10, 42)])


def _draw_split(days: int, rng: Generator) -> Array:
    """Returns multiples of each region's fair share: favoured regions, local pushes and pauses."""
    levels = rng.lognormal(0, 0.45, (days, REGIONS)) * (rng.random((days, REGIONS)) > 0.12)
    split = np.column_stack([one[periods(rng, days, 21, 70)] for one in levels.T])
    return np.asarray(split * rng.lognormal(0, 0.2, REGIONS))


def _draw_saturation(rng: Generator) -> Callable[[Array], Array]:
    """Returns a rising curve through (0, 0) and (1, 1)."""
    bend, power, middle = rng.lognormal(-0.2, 0.5), rng.uniform(0.5, 0.9), rng.uniform(0.3, 0.8)
    steepness = rng.uniform(1.5, 3)
    curves: list[Callable[[Array], Array]] = [
        lambda x: -np.expm1(-bend * x),  # reach
        lambda x: np.log1p(2.5 * bend * x),
        lambda x: x**power,
        lambda x: np.exp(-np.exp(-steepness * (x - middle))),  # Gompertz
        lambda x: 1 / (1 + np.exp(-1.3 * steepness * (x - middle))),  # logistic
    ]
    curve = curves[rng.choice(len(curves), p=[0.3, 0.22, 0.2, 0.14, 0.14])]
    # The two ends are worked out as any other point is, so that no spend gives exactly nothing.
    low, high = curve(np.array([0.0, 1.0]))
    return lambda x: np.where(x > 0, (curve(x) - low) / (high - low), 0)


def _draw_adstock(rng: Generator, median: float) -> Array:
    """Returns the share of a day's effect that falls on that day and on each later one."""
    ends = np.arange(1, _LONGEST_LAG + 1) / median
    shape, spread, quick = rng.uniform(0.6, 2.2), rng.uniform(0.5, 1.1), rng.uniform(0.4, 0.75)
    arrived = [
        1 - 0.5 ** (ends**shape),  # Weibull, which peaks late if its shape is above 1
        np.array([math.erfc(-math.log(end) / spread / math.sqrt(2)) / 2 for end in ends]),
        1 - quick * 0.5 ** (3 * ends) - (1 - quick) * 0.5 ** (ends / 3),  # two speeds
    ][rng.integers(3)]
    return np.asarray(np.diff(arrived, prepend=0) / arrived[-1])
