"""A fitted mix model as it is stored, and what it says that any spend caused."""

import numpy as np
import scipy
from pydantic import BaseModel

from swanpath.columnar.arrays import Floats, PackedFloats
from swanpath.columnar.hashing import fixed_uniform
from swanpath.mix.curves import Curves, Response, lagged_spend
from swanpath.mix.priors import PRIORS
from swanpath.schemas.mix import MixFit

# Raise it whenever a stored mix model comes to mean something else, and keep reading the older.
FORMAT = 2
DRAWS = 200  # As many as the effective draws that the sampler aims for.


class Effects(BaseModel):
    """Draws from the posterior of what spend causes, beside the orders that its clicks began."""

    # The first day of a period, as a calendar ordinal, and the days of each.
    first_day: int
    step: int
    sizes: PackedFloats  # [regions]: their shares of the market
    usual_spend: PackedFloats  # [channels]
    curves: PackedFloats  # [4, channels, draws]: the fields of `Curves`
    ceilings: PackedFloats  # [channels, draws]: the daily effect of unlimited spend
    # [days later]: the share of orders that come so long after the visit that an ad prompted.
    delays: PackedFloats
    # Impressions rise with spend to this power. Format 1 had none.
    delivery_elasticity: float = 1

    def levels(self, place: int, spend: Floats, first_day: int) -> Floats:
        """Returns one channel's saturated adstock [draws, regions, periods], from its spend as
        [regions, days]. The first period is the one that holds the first day."""
        lead = (first_day - self.first_day) % self.step
        doses = np.pad(spend, [(0, 0), (lead, 0)], "edge") / self.sizes[:, None]
        lagged = lagged_spend(
            doses[None] / self.usual_spend[place], self.step, self.delivery_elasticity
        )
        curves = Curves(*self.curves[:, place : place + 1])
        levels = Response(curves, lagged.reshape(*lagged.shape[:2], -1)).levels
        return levels.reshape(-1, *lagged.shape[2:])

    def daily(self, place: int, spend: Floats, first_day: int) -> tuple[Floats, Floats]:
        """Returns one channel's effect by the day of the order: the mean's in each region, as
        [regions, days], and each draw's in all of them, as [draws, days]."""
        levels, ceilings = self.levels(place, spend, first_day), self.ceilings[place]
        by_region = np.tensordot(ceilings, levels, 1) * self.sizes[:, None] / len(ceilings)
        by_draw = ceilings[:, None] * (self.sizes @ levels)
        lead, days = (first_day - self.first_day) % self.step, spend.shape[1]

        def delayed(periods: Floats) -> Floats:
            daily = periods.repeat(self.step, 1)[:, lead : lead + days]
            padded = np.pad(daily, [(0, 0), (len(self.delays) - 1, 0)], "edge")
            return np.asarray(
                scipy.signal.fftconvolve(padded, self.delays[None], "valid", 1).clip(0)
            )

        return delayed(by_region), delayed(by_draw)

    def response(
        self, place: int, spend: Floats, first_day: int, days: Floats, multiples: Floats
    ) -> Floats:
        """Returns a channel's effect at each multiple of its spend, over that at the spend itself,
        as [draws, multiples]. `days` has a weight for each day."""
        levels = self.levels(place, spend, first_day)
        periods = (np.arange(len(days)) + (first_day - self.first_day) % self.step) // self.step
        weights = np.outer(self.sizes, np.bincount(periods, days)).ravel().astype(np.float32)
        levels = levels.reshape(len(levels), -1)[:, weights > 0]
        errors = scipy.special.ndtri(fixed_uniform((DRAWS,), f"slope {place}"))
        errors = np.exp(PRIORS.error_of_slope * errors)
        slopes, sums = (Curves(*self.curves[:, place]).slope * errors / errors.mean())[:, None], []
        for multiple in (1, *multiples):
            more = levels * (multiple ** (self.delivery_elasticity * slopes)).astype(np.float32)
            sums.append(more / (1 - levels + more).clip(1e-12) @ weights[weights > 0])
        return np.asarray(np.transpose(sums[1:]) / sums[0].clip(1e-30)[:, None], np.float64)


class Mix(BaseModel):
    format: int = FORMAT
    # Whether it was fitted to visits. Its effects then leave out the orders that clicks began.
    has_visits: bool
    effects: Effects
    fit: MixFit

    def place_of(self, channel: str) -> int:
        return [one.channel for one in self.fit.channels].index(channel)
