"""Markets whose conversions come late, with every final label known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from swanpath.columnar.table import JourneyTable
from swanpath.domain.journey import DAY, Journey, Touch

START = 1_735_689_600
CHANNELS = ["search", "social", "display", "email", "video"]
NEW_CHANNEL = "launched"

# Each gives delays in days.
DELAYS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "exponential": lambda rng, n: rng.exponential(2, n),
    "long-tailed": lambda rng, n: rng.lognormal(-1.5, 2.5, n).clip(max=rng.uniform(15, 30, n)),
    "humped": lambda rng, n: rng.gamma(3, 0.7, n),
    "now or in a week": lambda rng, n: np.where(
        rng.random(n) < 0.6, rng.exponential(0.02, n), rng.normal(7, 0.3, n)
    ),
}


@dataclass(frozen=True)
class LateMarket:
    people: int
    days: float = 45
    delays: str = "long-tailed"
    # When a strong channel joins the others.
    launch_day: float = 41
    # How far each channel's effect swings, over a period of sixty days.
    drift: float = 0
    seed: int = 0

    def day(self, number: float) -> float:
        return START + number * DAY

    def journeys(self) -> list[Journey]:
        """With their final labels. `Journey.known_at` hides what had not happened yet."""
        return self._drawn[0]

    def frozen_at(self, table: JourneyTable, moment: float) -> np.ndarray:
        """The journeys' true chances, if every channel kept the effect that it has then."""
        column, names = table.touch_columns["channel"], [*CHANNELS, NEW_CHANNEL]
        channels = np.array([names.index(label) for label in column.labels])[column.values]
        return self._drawn[1](table.owners, channels, (moment - START) / DAY)

    @cached_property
    def _drawn(self) -> tuple[list[Journey], Callable[..., np.ndarray]]:
        rng, names = np.random.default_rng(self.seed), [*CHANNELS, NEW_CHANNEL]
        lengths = rng.geometric(0.35, self.people).clip(max=8)
        owners, ends = np.repeat(np.arange(self.people), lengths), lengths.cumsum()
        gaps = rng.exponential(0.1, len(owners)).cumsum()
        days = rng.uniform(1, self.days, self.people)[owners] - (gaps[ends - 1][owners] - gaps)
        channels = rng.integers(len(CHANNELS), size=len(owners))
        channels[(days > self.launch_day) & (rng.random(len(owners)) < 0.3)] = len(CHANNELS)

        effects = np.append(rng.uniform(0, 0.5, len(CHANNELS)), 0.9)
        phases = rng.uniform(0, 2 * np.pi, len(names))

        def chances(owners: np.ndarray, channels: np.ndarray, days: np.ndarray) -> np.ndarray:
            swings = self.drift * np.sin(2 * np.pi * days / 60 + phases[channels])
            return expit(-3.7 + np.bincount(owners, effects[channels] + swings))

        converts = rng.random(self.people) < chances(owners, channels, days)
        moments = days[ends - 1] + DELAYS[self.delays](rng, self.people)

        touches = [
            Touch(names[c], self.day(d)) for c, d in zip(channels, days.tolist(), strict=True)
        ]
        journeys = [
            Journey(
                touches[end - length : end],
                id=f"j{person}",
                converted=won,
                converted_at=self.day(moment) if won else None,
            )
            for person, (end, length, won, moment) in enumerate(
                zip(*(a.tolist() for a in (ends, lengths, converts, moments)), strict=True)
            )
        ]
        return journeys, chances
