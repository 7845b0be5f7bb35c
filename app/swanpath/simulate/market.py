"""A simulated market: journeys, and the credit that each channel truly earned."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from swanpath.domain.journey import DAY
from swanpath.simulate.exposure import CHANNELS, DAYS, Exposure, draw_exposure
from swanpath.simulate.kinds import TRAITS, MarketKind, Traits
from swanpath.simulate.response import Response

_START = datetime(2025, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class Truth:
    """Expected values over all the people, free of the luck of who happened to convert."""

    channel_share: dict[str, float]  # of the conversions that ads caused
    channel_conversions: dict[str, float]
    baseline_share: float  # of all conversions
    baseline_conversions: float


class Market:
    def __init__(self, kind: MarketKind, people: int, seed: int) -> None:
        self._traits = traits = TRAITS[kind]
        self._seed = seed
        rng = np.random.default_rng([seed, list(MarketKind).index(kind)])
        self._exposure = draw_exposure(people, traits, rng)
        self._response = Response(self._exposure, traits, rng)
        self.probabilities = self._response.probability(self._exposure.shown)
        self._conversion_days = _conversion_days(self._exposure, self._response, traits, rng)
        self._values = rng.lognormal(4.0, 0.5, people).round(2)
        self._costs = rng.uniform(0.02, 0.25, len(CHANNELS)).round(2).tolist()

    def journeys(self) -> Iterator[dict[str, Any]]:
        """As POST /journeys takes them."""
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
            if self._traits.targets and not self._traits.hides_segment:
                journey["context"] = {
                    "segment": "returning" if exposure.returning[person] else "new"
                }
            if journey["converted"]:
                journey["converted_at"] = _time(self._conversion_days[person])
                journey["value"] = float(self._values[person])
            yield journey

    def truth(self) -> Truth:
        """Shapley values of the true probability. Each person's ads arrive in one random order
        and in its reverse; over many people, that leaves little noise."""
        exposure, response = self._exposure, self._response
        people = np.arange(len(exposure.shown))
        order = np.random.default_rng(self._seed).random(exposure.shown.shape).argsort()
        earned = np.zeros(len(CHANNELS))
        for arrivals in (order.T, order.T[::-1]):
            shown, before = np.zeros_like(exposure.shown), response.base_rate
            for places in arrivals:
                shown[people, places] = exposure.shown[people, places]
                after = response.probability(shown)
                earned += (
                    np.bincount(exposure.channels[people, places], after - before, len(CHANNELS))
                    / 2
                )
                before = after
        return Truth(
            channel_share=dict(
                zip(CHANNELS, (earned / earned.sum()).round(6).tolist(), strict=True)
            ),
            channel_conversions=dict(zip(CHANNELS, earned.round(3).tolist(), strict=True)),
            baseline_share=round(float(response.base_rate.sum() / self.probabilities.sum()), 6),
            baseline_conversions=round(float(response.base_rate.sum()), 3),
        )


def _conversion_days(
    exposure: Exposure, response: Response, traits: Traits, rng: np.random.Generator
) -> NDArray[np.float64]:
    """When each person is seen to convert; infinity if never."""
    people, days = len(exposure.shown), exposure.days
    if traits.stops_at_conversion:
        # The conversions that need no ad are timed from the first touch.
        chances = np.column_stack([response.base_rate, response.triggers * exposure.shown])
        moments = np.column_stack([days[:, 0], days]) + rng.exponential(2.0, chances.shape)
        return np.asarray(np.where(rng.random(chances.shape) < chances, moments, np.inf).min(1))
    converts = rng.random(people) < response.probability(exposure.shown)
    # Real delays have a long tail: many take minutes, and some take weeks.
    delays = (
        rng.lognormal(0.5, 1.5, people) if traits.converts_late else rng.exponential(0.5, people)
    )
    moments = days[:, -1] + delays
    if traits.converts_late:
        converts &= moments <= DAYS
    return np.where(converts, moments, np.inf)


def _time(day: float) -> int:
    return int(_START + day * DAY)
