"""Whether one set of predictions is worse than another by more than chance."""

from dataclasses import dataclass

import numpy as np

from swanpath.learning.arrays import Floats
from swanpath.learning.calibration import log_losses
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


def loss_gap(first: Floats, second: Floats, table: JourneyTable, counts: Floats) -> LossGap:
    gaps = log_losses(first, table.converted) - log_losses(second, table.converted)
    mean = np.average(gaps, weights=counts)
    residuals, known = gaps - mean, table.has_user
    # One user's journeys are not independent, so each user is one observation.
    _, users = np.unique(table.user_hashes[known], return_inverse=True)
    variance = (np.bincount(users, (counts * residuals)[known]) ** 2).sum()
    variance += (counts * residuals**2)[~known].sum()
    return LossGap(float(mean), float(np.sqrt(variance) / counts.sum()))
