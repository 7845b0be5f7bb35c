"""A simulated market: who sees which ads, how they respond, and what each channel truly earned."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from swanpath.domain.journey import DAY
from swanpath.simulate.kinds import MarketKind

CHANNELS = ("affiliate", "display", "email", "search", "social", "video", "retargeting")
USELESS = CHANNELS.index("retargeting")
DAYS = 90

_LONGEST = 16

# The simulated world's parameters are chosen, not estimated. Lifts are on the logit.
_BASE_RATE = 0.01
_RETURNING_LIFT = 1.0
_SATURATION = 1.5
_SYNERGY = 0.6

START = datetime(2025, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class Exposure:
    """The ads that people saw, a row each. All but `returning` have a column for each touch."""

    shown: NDArray[np.bool_]
    channels: NDArray[np.int64]
    days: NDArray[np.float64]  # since the log began
    ages: NDArray[np.float64]  # days before the person's last touch
    returning: NDArray[np.bool_]


def draw_exposure(people: int, kind: MarketKind, rng: np.random.Generator) -> Exposure:
    shape, places = (people, _LONGEST), np.arange(_LONGEST)
    lengths = rng.geometric(0.22, people).clip(max=_LONGEST)
    shown = places < lengths[:, None]
    returning = rng.random(people) < 0.25

    channels = rng.choice(USELESS, shape, p=rng.dirichlet(np.full(USELESS, 4.0)))
    # The useless channel is frequent, and more so late in a journey: last touch will love it.
    chance = np.minimum(0.2 + 0.07 * places, 0.55)
    if kind.targets:
        chance = chance * np.where(returning, 1.7, 0.7)[:, None]
    channels[rng.random(shape) < chance] = USELESS

    elapsed = (rng.exponential(1.5, shape) * shown).cumsum(1)
    ages = elapsed[:, -1:] - elapsed
    last_day = rng.uniform(ages[:, 0].clip(max=DAYS), DAYS)
    return Exposure(shown, channels, last_day[:, None] - ages, ages, returning)


class Response:
    def __init__(self, exposure: Exposure, kind: MarketKind, rng: np.random.Generator) -> None:
        self._exposure, self._kind = exposure, kind
        effects = np.append(rng.uniform(0.05, 1.1, USELESS), 0.0)
        half_life = rng.uniform(4, 10)
        self._primer, self._closer = rng.choice(USELESS, 2, replace=False)
        self._freshness = 0.5 ** (exposure.ages / half_life)
        self._pushes = effects[exposure.channels] * self._freshness
        self._base_logit = logit(_BASE_RATE) + _RETURNING_LIFT * kind.targets * exposure.returning
        # Where the log stops at the conversion: each touch's own chance of setting it off.
        self.triggers = 0.015 * effects[exposure.channels]
        self.base_rate: NDArray[np.float64] = expit(self._base_logit)

    def probability(self, shown: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Returns each person's chance of converting, had they seen only these of their ads."""
        if self._kind is MarketKind.STREAMING:
            return np.asarray(1 - (1 - self.base_rate) * (1 - self.triggers * shown).prod(1))
        interacts = self._kind is MarketKind.SYNERGY
        push = self._interacting(shown) if interacts else (self._pushes * shown).sum(1)
        return np.asarray(expit(self._base_logit + push))

    def _interacting(self, shown: NDArray[np.bool_]) -> NDArray[np.float64]:
        channels, people = self._exposure.channels, len(shown)
        cells = np.arange(people)[:, None] * len(CHANNELS) + channels
        sums = np.bincount(cells.ravel(), (self._pushes * shown).ravel(), people * len(CHANNELS))
        saturated = _SATURATION * np.tanh(sums.reshape(people, -1) / _SATURATION).sum(1)
        primed = (shown & (channels == self._primer)).cumsum(1) > 0
        closing = shown & primed & (channels == self._closer)
        return np.asarray(saturated + _SYNERGY * (self._freshness * closing).max(1))


@dataclass(frozen=True)
class Truth:
    """Expected values over all the people, free of the luck of who happened to convert."""

    channel_share: dict[str, float]  # of the conversions that ads caused
    channel_conversions: dict[str, float]
    baseline_share: float  # of all conversions
    baseline_conversions: float


class Market:
    def __init__(self, kind: MarketKind, people: int, seed: int) -> None:
        self._kind, self._seed = kind, seed
        rng = np.random.default_rng([seed, list(MarketKind).index(kind)])
        self._exposure = draw_exposure(people, kind, rng)
        self._response = Response(self._exposure, kind, rng)
        self.probabilities = self._response.probability(self._exposure.shown)
        self._conversion_days = _conversion_days(self._exposure, self._response, kind, rng)
        self._values = rng.lognormal(4.0, 0.5, people).round(2)
        self._costs = rng.uniform(0.02, 0.25, len(CHANNELS)).round(2).tolist()

    def journeys(self) -> Iterator[dict[str, Any]]:
        """Yields the journeys as POST /journeys takes them."""
        exposure = self._exposure
        logged = exposure.shown & (exposure.days <= self._conversion_days[:, None])
        for person, length in enumerate(logged.sum(1).tolist()):
            channels, days = exposure.channels[person, :length], exposure.days[person, :length]
            journey: dict[str, Any] = {
                "id": f"j-{person}",
                "touchpoints": [
                    {"channel": CHANNELS[channel], "time": _time(day), "cost": self._costs[channel]}
                    for channel, day in zip(channels.tolist(), days.tolist(), strict=True)
                ],
                "converted": bool(np.isfinite(self._conversion_days[person])),
            }
            if self._kind is MarketKind.TARGETED:
                segment = "returning" if exposure.returning[person] else "new"
                journey["context"] = {"segment": segment}
            if journey["converted"]:
                journey["converted_at"] = _time(self._conversion_days[person])
                journey["value"] = float(self._values[person])
            yield journey

    def truth(self) -> Truth:
        """Returns the true probability's Shapley values. Each person's ads arrive in one random
        order and in its reverse; over many people, that leaves little noise."""
        exposure, response = self._exposure, self._response
        people = np.arange(len(exposure.shown))
        order = np.random.default_rng(self._seed).random(exposure.shown.shape).argsort()
        earned = np.zeros(len(CHANNELS))
        for arrivals in (order.T, order.T[::-1]):
            shown, before = np.zeros_like(exposure.shown), response.base_rate
            for places in arrivals:
                shown[people, places] = exposure.shown[people, places]
                after = response.probability(shown)
                channels = exposure.channels[people, places]
                earned += np.bincount(channels, after - before, len(CHANNELS)) / 2
                before = after
        shares = (earned / earned.sum()).round(6).tolist()
        return Truth(
            channel_share=dict(zip(CHANNELS, shares, strict=True)),
            channel_conversions=dict(zip(CHANNELS, earned.round(3).tolist(), strict=True)),
            baseline_share=round(float(response.base_rate.sum() / self.probabilities.sum()), 6),
            baseline_conversions=round(float(response.base_rate.sum()), 3),
        )


def _conversion_days(
    exposure: Exposure, response: Response, kind: MarketKind, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Returns the day on which each person is seen to convert, or infinity if never."""
    people, days = len(exposure.shown), exposure.days
    if kind is MarketKind.STREAMING:
        # The conversions that need no ad are timed from the first touch.
        chances = np.column_stack([response.base_rate, response.triggers * exposure.shown])
        moments = np.column_stack([days[:, 0], days]) + rng.exponential(2.0, chances.shape)
        return np.asarray(np.where(rng.random(chances.shape) < chances, moments, np.inf).min(1))
    converts = rng.random(people) < response.probability(exposure.shown)
    # Real delays have a long tail: many take minutes, and some take weeks.
    if kind is MarketKind.LATE:
        moments = days[:, -1] + rng.lognormal(0.5, 1.5, people)
        converts &= moments <= DAYS
    else:
        moments = days[:, -1] + rng.exponential(0.5, people)
    return np.where(converts, moments, np.inf)


def _time(day: float) -> int:
    return int(START + day * DAY)
