"""Whether one set of predictions is worse than another by more than chance."""

from dataclasses import dataclass

import numpy as np

from swanpath.domain.training import MIN_PER_CLASS
from swanpath.learning.arrays import Floats, Ints
from swanpath.learning.calibration import Labels, log_losses
from swanpath.learning.table import JourneyTable

_STANDARD_ERRORS = 1.96


@dataclass(frozen=True)
class LossGap:
    """The first's log loss minus the second's, on the same journeys."""

    mean: float
    standard_error: float

    @property
    def first_is_worse(self) -> bool:
        # The floor keeps rounding from deciding between two copies of one model.
        return self.mean > _STANDARD_ERRORS * self.standard_error + 1e-9


def loss_gap(first: Floats, second: Floats, table: JourneyTable, labels: Labels) -> LossGap:
    counts = labels.counts
    gaps = log_losses(labels.chance(first), labels.positive) - log_losses(
        labels.chance(second), labels.positive
    )
    mean = np.average(gaps, weights=counts)
    residuals, known = gaps - mean, table.has_user
    # One user's journeys are not independent, so each user is one observation.
    _, users = np.unique(table.user_hashes[known], return_inverse=True)
    variance = (np.bincount(users, (counts * residuals)[known]) ** 2).sum()
    # A row that was drawn to stand for others is one observation too.
    variance += (counts**2 / np.minimum(counts, table.counts) * residuals**2)[~known].sum()
    return LossGap(float(mean), float(np.sqrt(variance) / counts.sum()))


def recent_rows(table: JourneyTable, labels: Labels, as_of: float | None, seconds: float) -> Ints:
    """Those whose last touch is that recent; all of them if those are too few to judge by."""
    recent = table.elapsed(np.inf if as_of is None else as_of) <= seconds
    fewest = min(labels.counts[recent & side].sum() for side in (labels.positive, ~labels.positive))
    return np.flatnonzero(recent | (fewest < MIN_PER_CLASS))
