"""How ads change a person's chance of converting. Each draw of a market has its own effects."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from swanpath.simulate.exposure import CHANNELS, USELESS, Exposure
from swanpath.simulate.kinds import Traits

_BASE_RATE = 0.01
_RETURNING_LIFT = 1.0
_SATURATION = 1.5
_SYNERGY = 0.6


class Response:
    def __init__(self, exposure: Exposure, traits: Traits, rng: np.random.Generator) -> None:
        self._exposure, self._traits = exposure, traits
        effects = np.append(rng.uniform(0.05, 1.1, USELESS), 0.0)
        half_life = rng.uniform(4, 10)
        self._primer, self._closer = rng.choice(USELESS, 2, replace=False)
        self._freshness = 0.5 ** (exposure.ages / half_life)
        self._pushes = effects[exposure.channels] * self._freshness
        self._base_logit = logit(_BASE_RATE) + _RETURNING_LIFT * traits.targets * exposure.returning
        # Where the log stops at the conversion: each touch's own chance of setting it off.
        self.triggers = 0.015 * effects[exposure.channels]
        self.base_rate: NDArray[np.float64] = expit(self._base_logit)

    def probability(self, shown: NDArray[np.bool_]) -> NDArray[np.float64]:
        """For each person, had they seen only these of their ads."""
        if self._traits.stops_at_conversion:
            return np.asarray(1 - (1 - self.base_rate) * (1 - self.triggers * shown).prod(1))
        push = self._interacting(shown) if self._traits.interacts else (self._pushes * shown).sum(1)
        return np.asarray(expit(self._base_logit + push))

    def _interacting(self, shown: NDArray[np.bool_]) -> NDArray[np.float64]:
        channels, people = self._exposure.channels, len(shown)
        cells = np.arange(people)[:, None] * len(CHANNELS) + channels
        sums = np.bincount(cells.ravel(), (self._pushes * shown).ravel(), people * len(CHANNELS))
        saturated = _SATURATION * np.tanh(sums.reshape(people, -1) / _SATURATION).sum(1)
        primed = (shown & (channels == self._primer)).cumsum(1) > 0
        closing = shown & primed & (channels == self._closer)
        return np.asarray(saturated + _SYNERGY * (self._freshness * closing).max(1))
