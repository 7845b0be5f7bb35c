"""Credit as draws, which is what every estimator gives."""

from dataclasses import dataclass

import numpy as np

from swanpath.columnar.arrays import Bools, Floats, Ints

INTERVAL = (0.05, 0.95)


@dataclass(frozen=True)
class Corrected:
    """For each pair, what experiments have done to it: see `experiments/calibration.py`."""

    before: Floats
    cells: Ints
    mass: Floats
    retained: Floats


@dataclass(frozen=True)
class Credited:
    """Pairs of an order and a touch that earned a share of it, in the order of the orders."""

    orders: Ints
    touches: Ints
    shares: Floats  # [1 + draws, pairs]: the mean, and then each draw's
    # How much less, and how much more, a share may be for all that the data can tell.
    bounds: Floats | None = None  # [2, pairs]
    corrected: Corrected | None = None

    def only(self, pairs: Bools) -> "Credited":
        """Before any correction."""
        bounds = None if self.bounds is None else self.bounds[:, pairs]
        return Credited(self.orders[pairs], self.touches[pairs], self.shares[:, pairs], bounds)


def interval_of(samples: Floats) -> Floats:
    """[samples, n] -> [2, n], as `np.quantile` gives it, which is slow for a few numbers."""
    ordered, last = np.sort(samples, 0), len(samples) - 1
    ends = []
    for below, rest in (divmod(level * last, 1) for level in INTERVAL):
        low, high = ordered[int(below)], ordered[min(int(below) + 1, last)]
        ends.append(low + rest * (high - low))
    return np.array(ends)
