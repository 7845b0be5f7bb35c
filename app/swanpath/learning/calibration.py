"""From logits on the 50/50 scale of training to probabilities on the real base rate."""

from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.optimize import minimize
from scipy.special import expit, logit

from swanpath.learning.arrays import Bools, Floats

_SLOPE_BOUNDS = (0.25, 4.0)
# A normal prior around a slope of 1, which decides only when conversions are few.
_SLOPE_PRIOR_STD = 0.5
_TINY = 1e-12


class Calibration(BaseModel):
    slope: float
    intercept: float

    def __call__(self, logits: Floats) -> Floats:
        probabilities: Floats = expit(self.slope * logits + self.intercept)
        return probabilities

    @property
    def threshold(self) -> float:
        """Where 0.5 on the balanced scale lies on the real one."""
        return float(expit(self.intercept))

    @classmethod
    def fit(cls, logits: Floats, usable: Bools, converted: Bools, counts: Floats) -> Self:
        """Minimise the log loss of the mean probability of the usable networks, each [M, rows].

        It starts from the exact correction for undersampling: the log odds of the base rate.
        """
        kept = usable.any(0)
        logits, usable = logits[:, kept], usable[:, kept]
        start = float(logit(np.average(converted, weights=counts)))
        converted, counts = converted[kept], counts[kept]
        shares = usable / usable.sum(0)
        # Per journey of the smaller class, so that the tolerances suit any base rate.
        scale = min(counts[converted].sum(), counts[~converted].sum())

        def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
            each = expit(point[0] * logits + point[1])
            mean = np.clip((each * shares).sum(0), _TINY, 1 - _TINY)
            loss = (counts * log_losses(mean, converted)).sum()
            by_logit = (
                counts * (mean - converted) / (mean * (1 - mean)) * shares * each * (1 - each)
            )
            pull = (point[0] - 1) / _SLOPE_PRIOR_STD**2
            gradient = np.array([(by_logit * logits).sum() + pull, by_logit.sum()])
            return (loss + pull * (point[0] - 1) / 2) / scale, gradient / scale

        best = minimize(
            loss_and_gradient, [1.0, start], jac=True, bounds=[_SLOPE_BOUNDS, (None, None)]
        )
        return cls(slope=best.x[0], intercept=best.x[1])


def log_losses(probabilities: Floats, converted: Bools) -> Floats:
    losses: Floats = -np.log(np.where(converted, probabilities, 1 - probabilities).clip(_TINY))
    return losses
