"""Platt scaling: from logits on the 50/50 scale of training to the real base rate."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, logit

from swanpath.columnar.arrays import Bools, Floats, Ints

_SLOPE_BOUNDS = (0.25, 4.0)  # The exact correction has a slope of 1, so far from that is noise.
# A normal prior around a slope of 1, which decides only when conversions are few.
_SLOPE_PRIOR_STD = 0.5
_TINY = 1e-12


@dataclass(frozen=True)
class Labels:
    """The observed outcomes of some rows. With f the chance of converting, one is positive with the
    chance f times its `maturity`; or, as an entry of the fake-negative stream, f / (1 + f)."""

    positive: Bools
    counts: Floats
    maturity: Floats | float = 1.0
    stream: bool = False

    def take(self, rows: Ints) -> "Labels":
        maturity = np.broadcast_to(self.maturity, len(self.counts))[rows]
        return Labels(self.positive[rows], self.counts[rows], maturity, self.stream)

    def log_loss(self, f: Floats) -> float:
        return float(np.average(log_losses(self.chance(f), self.positive), weights=self.counts))

    def chance(self, f: Floats) -> Floats:
        return np.asarray(f * self.maturity / (1 + f * self.stream))

    def base_rate(self) -> float:
        """Returns the f that, given to every row, expects as many positives as there are."""
        positives = self.counts[self.positive].sum()
        trials = (self.counts * self.maturity).sum() - positives * self.stream
        return float(np.clip(positives / trials, _TINY, 1 - 1e-6))


class PlattScaling(BaseModel):
    slope: float
    intercept: float
    # For fake-negative calibration, whose network gives b and which serves its odds, b / (1 - b).
    serves_odds: bool = False
    # The part of the intercept that holds at the end of the data, and not over its history.
    drift: float = 0

    def __call__(self, logits: Floats) -> Floats:
        shifted = self.slope * logits + self.intercept
        probabilities: Floats = np.exp(shifted.clip(max=0)) if self.serves_odds else expit(shifted)
        return probabilities

    def with_drift(self, drift: float) -> Self:
        intercept = self.intercept - self.drift + drift
        return self.model_copy(update={"intercept": intercept, "drift": drift})

    @property
    def threshold(self) -> float:
        """The probability that 0.5 on the balanced scale stands for."""
        return float(self(np.zeros(1))[0])

    @classmethod
    def fit(cls, logits: Floats, usable: Bools, labels: Labels, serves_odds: bool = False) -> Self:
        """Minimises the log loss of the mean probability of the usable networks, each [M, rows].

        It starts from the exact correction for undersampling: the log odds of the positives.
        """
        from scipy.optimize import minimize  # Slow to load, and serving does not need it.

        positive, counts = labels.positive, labels.counts * usable.any(0)
        start = float(logit(np.average(positive, weights=labels.counts)))
        shares = usable / usable.sum(0).clip(1)
        # Per journey of the smaller class, so that the tolerances suit any base rate.
        scale = min(counts[positive].sum(), counts[~positive].sum())

        def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
            each = cls(slope=point[0], intercept=point[1], serves_odds=serves_odds)(logits)
            f = np.clip((each * shares).sum(0), _TINY, 1 - _TINY)
            chance = labels.chance(f)
            loss = (counts * log_losses(chance, positive)).sum()
            by_f = counts * (chance - positive) / ((1 - chance) * f * (1 + f * labels.stream))
            by_logit = by_f * shares * each * ((each < 1) if serves_odds else (1 - each))
            pull = (point[0] - 1) / _SLOPE_PRIOR_STD**2
            gradient = np.array([(by_logit * logits).sum() + pull, by_logit.sum()])
            return (loss + pull * (point[0] - 1) / 2) / scale, gradient / scale

        best = minimize(
            loss_and_gradient, [1.0, start], jac=True, bounds=[_SLOPE_BOUNDS, (None, None)]
        )
        return cls(slope=best.x[0], intercept=best.x[1], serves_odds=serves_odds)


def log_losses(probabilities: Floats, converted: Bools) -> Floats:
    losses: Floats = -np.log(np.where(converted, probabilities, 1 - probabilities).clip(_TINY))
    return losses
