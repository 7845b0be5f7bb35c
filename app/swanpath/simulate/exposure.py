"""Who is shown which ads, and when."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from swanpath.simulate.kinds import Traits

CHANNELS = ("affiliate", "display", "email", "search", "social", "video", "retargeting")
USELESS = CHANNELS.index("retargeting")
DAYS = 90

_LONGEST = 16


@dataclass(frozen=True)
class Exposure:
    """One row for each person. All but `returning` have a column for each possible touch."""

    shown: NDArray[np.bool_]
    channels: NDArray[np.int64]
    days: NDArray[np.float64]  # since the log began
    ages: NDArray[np.float64]  # days before the person's last touch
    returning: NDArray[np.bool_]


def draw_exposure(people: int, traits: Traits, rng: np.random.Generator) -> Exposure:
    shape, places = (people, _LONGEST), np.arange(_LONGEST)
    lengths = rng.geometric(0.22, people).clip(max=_LONGEST)
    shown = places < lengths[:, None]
    returning = rng.random(people) < 0.25

    channels = rng.choice(USELESS, shape, p=rng.dirichlet(np.full(USELESS, 4.0)))
    # The useless channel is frequent, and more so late in a journey: last touch will love it.
    chance = np.minimum(0.2 + 0.07 * places, 0.55)
    if traits.targets:
        chance = chance * np.where(returning, 1.7, 0.7)[:, None]
    channels[rng.random(shape) < chance] = USELESS

    elapsed = (rng.exponential(1.5, shape) * shown).cumsum(1)
    ages = elapsed[:, -1:] - elapsed
    last_day = rng.uniform(ages[:, 0].clip(max=DAYS), DAYS)
    return Exposure(shown, channels, last_day[:, None] - ages, ages, returning)
