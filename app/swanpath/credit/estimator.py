"""The interface of the estimators, and the credit that they give, as draws.

Ensemble-SWAN (`attribution/estimator.py`), timelines (`timelines/credit.py`) and the mix model
(`mix/sharing.py`) implement it. Reports, calibration and plans add up what it returns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from swanpath.columnar.arrays import Bools, Floats, Ints
from swanpath.columnar.partition import Partition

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
        """Returns those pairs, without any correction by experiments."""
        bounds = None if self.bounds is None else self.bounds[:, pairs]
        return Credited(self.orders[pairs], self.touches[pairs], self.shares[:, pairs], bounds)

    def with_draws(self, count: int) -> "Credited":
        """Returns it with its draws repeated up to that count, or its mean if it has none."""
        draws = np.arange(1, len(self.shares)) if len(self.shares) > 1 else np.zeros(1, np.int64)
        return replace(self, shares=self.shares[[0, *np.resize(draws, count)]])

    def within_lookback(self, partition: Partition) -> "Credited":
        """Returns the pairs whose touch is within its channel's own lookback of the order."""
        if partition.reach is None:
            return self
        return self.only(partition.reaches(self.orders, self.touches))


class Estimator(Protocol):
    """Gives each order's touches their shares. What they do not get is the baseline's.

    Orders are rows of the partition. All pairs of one order come in one `Credited`.
    """

    @property
    def draws(self) -> int:
        """How many draws each share has."""

    def credit(
        self, partition: Partition, rows: Ints, marginal: bool = False
    ) -> Iterator[Credited]:
        """Yields the credit for the orders of those rows. A `marginal` share is what the order
        would lose without that one touch."""

    def open_credit(self, partition: Partition, rows: Ints, as_of: float) -> Iterator[Credited]:
        """Yields the mean shares that open journeys would give if they converted."""


def interval_of(samples: Floats) -> Floats:
    """Returns the 90% interval [2, n] of [samples, n]. `np.quantile` is slow for a few numbers."""
    ordered, last = np.sort(samples, 0), len(samples) - 1
    ends = []
    for below, rest in (divmod(level * last, 1) for level in INTERVAL):
        low, high = ordered[int(below)], ordered[min(int(below) + 1, last)]
        ends.append(low + rest * (high - low))
    return np.array(ends)
