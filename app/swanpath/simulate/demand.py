"""A web shop's calendar: how many people are in the market, and how readily they buy."""

import math
from collections.abc import Collection
from datetime import date, timedelta
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from swanpath.simulate.kinds import WebShopTrait

REGIONS = 12
# The shop trades for so many days before its log starts, so that the log opens with carryover
# and with customers.
WARM_UP = 182

Array = NDArray[Any]


def wander(rng: Generator, shape: tuple[int, ...], spread: ArrayLike, memory: float) -> Array:
    """Returns multiples near 1, whose logarithm is autoregressive along the first axis, with the
    standard deviation `spread` and a memory of so many days."""
    kept = math.exp(-1 / memory)
    path = rng.normal(size=shape) * np.asarray(spread)
    for day in range(1, len(path)):
        path[day] = kept * path[day - 1] + math.sqrt(1 - kept**2) * path[day]
    return np.asarray(np.exp(path))


def periods(rng: Generator, days: int, shortest: int, longest: int) -> Array:
    """Cuts the days into periods of random lengths, and returns each day's period."""
    return np.repeat(np.arange(days), rng.integers(shortest, longest + 1, days))[:days]


class Demand:
    """A shop's demand. Arrays are by day, from the start of the warm-up, and then by region."""

    def __init__(self, traits: Collection[WebShopTrait], days: int, rng: Generator) -> None:
        # A log of several years starts earlier, so that it never reaches into the future.
        self.first_logged = date(2025 - (days - 1) // 365, 1, 1)
        self.days = total = WARM_UP + days
        self.dates = np.datetime64(self.first_logged - timedelta(WARM_UP)) + np.arange(total)
        self.is_logged = np.arange(total) >= WARM_UP
        self.weekday = (np.arange(total) - WARM_UP + self.first_logged.weekday()) % 7
        population = np.sort(rng.lognormal(0, 0.6, REGIONS))[::-1]
        self.population = population / population.sum()
        self.season = self._draw_season(rng)
        self.is_promotion, depth = self._draw_promotions(rng)

        week = np.exp(rng.normal(0, 0.04, 7) + rng.normal(-0.05, 0.1) * (np.arange(7) >= 5))
        self.week = (week / week.mean())[self.weekday]
        trend = np.exp(rng.normal(0.08, 0.15) * np.linspace(-0.5, 0.5, total) * total / 365)
        drift = wander(rng, (total,), rng.uniform(0.04, 0.1), rng.uniform(15, 60))
        nation = self.week * trend * drift * wander(rng, (total,), 0.035, 1) * (1 + depth)
        local = wander(rng, (total, REGIONS), 0.05, 30) * wander(rng, (total, REGIONS), 0.03, 1)
        local *= self.season[:, None] ** rng.normal(1, 0.15, REGIONS)
        local *= self.population * rng.lognormal(0, 0.15, REGIONS)
        interest = nation[:, None] * local
        # The people in the market, with a mean of 1 a day over all regions.
        self.interest = interest / interest[self.is_logged].sum(1).mean()

        # After a promotion, those who bought early are missing.
        hangover = np.convolve(depth, np.full(8, 1 / 8))[:total] * ~self.is_promotion
        readiness = (1 + rng.uniform(0.5, 1.2) * depth) * (1 - 0.2 * hangover)
        readiness *= self.season ** rng.uniform(0, 0.4) * rng.lognormal(0, 0.03, 7)[self.weekday]
        # A multiple of the chance that a visitor orders.
        self.readiness = readiness * wander(rng, (total,), 0.04, 30)
        self.local_readiness = rng.lognormal(0, 0.08, REGIONS)
        # Curious visitors, in the unit of `interest`.
        self.press = self._draw_press(rng) * (WebShopTrait.SPIKES in traits)

    def _draw_season(self, rng: Generator) -> Array:
        year = (self.dates - self.dates.astype("datetime64[Y]")).astype(int) / 365
        waves = sum(
            rng.uniform(0.3, 1) * height * np.cos(2 * math.pi * (turns * year + rng.random()))
            for turns, height in ((1, 0.22), (2, 0.1))
        )
        # Gift buying builds through November, and ends with the last day for delivery.
        gifts = np.interp(year * 365, [300, 332, 351, 358], [0, 0.8, 1, 0])
        season = np.exp(waves) * (1 + rng.uniform(0, 0.5) * gifts)
        return np.asarray(season / season[self.is_logged].mean())

    def _draw_promotions(self, rng: Generator) -> tuple[Array, Array]:
        """Returns the days of promotions, and the share by which each day's traffic rises."""
        depth, usual, start = np.zeros(self.days), rng.uniform(0.15, 0.45), rng.integers(60)
        while start < self.days:
            during = depth[start : start + rng.integers(2, 8)]
            during[:] = usual * rng.lognormal(0, 0.3) * 0.93 ** np.arange(len(during))
            start += rng.integers(35, 90)
        return depth > 0, depth

    def _draw_press(self, rng: Generator) -> Array:
        press, logged = np.zeros(self.days), self.days - WARM_UP
        for start in WARM_UP + rng.integers(logged, size=1 + rng.poisson(3 * logged / 365)):
            ages = np.arange(self.days - start)
            press[start:] += rng.lognormal(0.2, 0.5) * np.exp(-ages / rng.uniform(1, 5))
        return np.outer(press, self.population)
