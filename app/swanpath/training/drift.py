"""How far the conversion rate has moved from that of the history, by the end of the data.

Each day's surprise is measured on the logit. A Gaussian process takes those apart into chance, what
lasts one day, and a level that moves smoothly. It gives the level at the end, and goes no further.
"""

from itertools import product

import numpy as np
from scipy.special import expit, logit

from swanpath.columnar.arrays import Floats, Ints
from swanpath.domain.journey import DAY
from swanpath.model.scaling import Labels

_DAYS = 60  # The window in which the level is fitted. See docs/late-conversions.md.
_LEAST_DAYS = 14
# For a day's surprise to be roughly normal.
_LEAST_CONVERSIONS = 5
# The grid of the process's length in days, its spread, and that of what lasts one day.
_SPANS, _SWINGS, _DAILY_SWINGS = (10, 30, 90), (0.1, 0.3, 1, 3), (0, 0.05, 0.1, 0.2, 0.4, 0.8)
# In log likelihood, over a level that stands still.
_LEAST_EVIDENCE = 5
_PILED_UP = 1.3  # The last two days' journeys, over the usual number.


def recent_shift(predicted: Floats, labels: Labels, elapsed: Floats, journeys: Floats) -> float:
    """Returns what to add to the logits for them to hold at the end; 0 unless the rate clearly
    moves.

    `elapsed` is in seconds, from each row's last touch. `journeys` is how many it stands for.
    """
    rows = np.flatnonzero((elapsed >= 0) & (elapsed < _DAYS * DAY))
    days = (elapsed[rows] // DAY).astype(np.int64)
    volumes = np.bincount(days, journeys[rows], _DAYS)
    # Where a journey goes on while its person is active, the last days hold all active people.
    # Few of them are at their journey's end, and that would pass for a fall in the rate.
    if volumes[:2].mean() > _PILED_UP * np.median(volumes[2:_LEAST_DAYS]):
        return 0.0
    ages, surprises, noise = _surprises(logit(predicted[rows]), labels.take(rows), days)
    if len(ages) < _LEAST_DAYS:
        return 0.0

    def fitted(span: float, swing: float, daily: float) -> tuple[float, float]:
        """Returns the log likelihood, and the level at the end."""
        moments = np.append(0, ages)
        apart = np.sqrt(3) * np.abs(moments - ages[:, None]) / span
        shared = 1 + swing**2 * (1 + apart) * np.exp(-apart)
        covariance = shared[:, 1:] + np.diag(noise + daily**2)
        pulls = np.linalg.solve(covariance, surprises)
        return -(pulls @ surprises + np.linalg.slogdet(covariance)[1]) / 2, pulls @ shared[:, 0]

    still, _ = max(fitted(1, 0, daily) for daily in _DAILY_SWINGS)
    moving, level = max(fitted(*way) for way in product(_SPANS, _SWINGS, _DAILY_SWINGS))
    return float(level) if moving - still > _LEAST_EVIDENCE else 0.0


def _surprises(logits: Floats, labels: Labels, days: Ints) -> tuple[Floats, Floats, Floats]:
    """Returns, for each day with enough conversions, its age, the shift that expects as many as
    were seen, and that shift's variance."""

    def summed(values: Floats) -> Floats:
        return np.asarray(np.bincount(days, labels.counts * values, _DAYS))

    def chances(shifts: Floats) -> Floats:
        return labels.chance(expit(logits + shifts[days]))

    seen, shifts = summed(labels.positive * 1.0), np.zeros(_DAYS)
    for step in 2.0 ** np.arange(1, -10, -1):
        shifts += step * np.sign(seen - summed(chances(shifts)))
    chance = chances(shifts)
    slopes = summed(chance * (1 - expit(logits + shifts[days])))
    # A row that was drawn to stand for others is no more evidence for it.
    spreads = summed(labels.counts * (labels.positive - chance) ** 2)
    kept = np.bincount(days, labels.positive, _DAYS) >= _LEAST_CONVERSIONS
    return np.flatnonzero(kept) + 0.5, shifts[kept], spreads[kept] / slopes[kept] ** 2
