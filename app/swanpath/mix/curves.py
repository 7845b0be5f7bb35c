"""Adstock and saturation: from a channel's daily spend to its response."""

from dataclasses import dataclass

import numpy as np
import scipy

from swanpath.columnar.arrays import Floats

# Adstock weights are worked out at these lags, in days, and are straight between them. They are
# part of the stored format.
LAGS = np.array([0, 1, 2, 3, 5, 7, 10, 14, 21, 28, 42, 63, 91])
CARRYOVER_DAYS = int(LAGS[-1])
# [LAGS, days]: how much each of those weights counts on each day.
_TENTS = np.array(
    [np.interp(np.arange(CARRYOVER_DAYS + 1), LAGS, row) for row in np.eye(len(LAGS))]
)
_AREAS, _AGES = _TENTS.sum(1), LAGS + 0.5
# Spend before the first day is taken to be the mean of so many first days.
_FIRST_DAYS = 14
# Keeps the logarithm of no spend finite.
_TRACE = 1e-6


def lagged_spend(spend: Floats, step: int, elasticity: float) -> Floats:
    """Returns the impressions bought around each lag, averaged over periods of `step` days, as
    [channels, LAGS, regions, periods]. `spend` is [channels, regions, days]."""
    spend = spend**elasticity
    before = spend[..., :_FIRST_DAYS].mean(-1, keepdims=True).repeat(CARRYOVER_DAYS, -1)
    padded = np.concatenate([before, spend], -1)
    lagged = (
        scipy.signal.fftconvolve(padded, tent[None, None], "valid", axes=-1) for tent in _TENTS
    )
    return np.stack([period_means(one.clip(0), step).astype(np.float32) for one in lagged], 1)


def period_means(daily: Floats, step: int) -> Floats:
    """Returns the means of periods of `step` days along the last axis. The last period may be
    short."""
    starts = np.arange(0, daily.shape[-1], step)
    return np.asarray(np.add.reduceat(daily, starts, -1) / np.diff([*starts, daily.shape[-1]]))


@dataclass(frozen=True)
class Curves:
    """The parameters of adstock and saturation. Each array is [channels, draws]."""

    # The adstock is a gamma density over the days since the spend. With a shape of 1 it is
    # geometric; above 1 it peaks late, and below 1 it has a sharp start and a long tail.
    mean_lag: Floats
    shape: Floats
    # The saturation is a Hill curve, which is S-shaped if its slope is above 1. The adstock that
    # gives half of the most is in multiples of the channel's usual spend.
    half_saturation: Floats
    slope: Floats

    def adstock_weights(self) -> Floats:
        """Returns the weights [channels, draws, LAGS], scaled so that all days add up to 1."""
        shape, lag = self.shape[..., None], self.mean_lag[..., None]
        logs = (shape - 1) * np.log(_AGES) - shape * _AGES / lag
        weights = np.exp(logs - logs.max(-1, keepdims=True))
        return np.asarray(weights / (weights @ _AREAS)[..., None])

    def daily_weights(self) -> Floats:
        """Returns the share of the effect that comes so many days later: [channels, draws,
        days]."""
        return np.asarray(self.adstock_weights() @ _TENTS)


class Response:
    """The saturated adstock of each channel, from 0 to 1, and its derivatives."""

    def __init__(self, curves: Curves, lagged: Floats) -> None:
        """Works out the levels from [channels, LAGS, cells], in multiples of the usual spend."""
        self._curves, self._lagged, self._weights = curves, lagged, curves.adstock_weights()
        # In place where it can be: making arrays this large would take most of the time.
        self._adstock = self._weights.astype(np.float32) @ lagged
        self._adstock += _TRACE
        self._log_dose = np.log(self._adstock)
        self._log_dose -= np.log(curves.half_saturation[..., None], dtype=np.float32)
        levels = self._log_dose * -curves.slope[..., None].astype(np.float32)
        np.exp(levels.clip(max=60, out=levels), out=levels)
        levels += 1
        self.levels: Floats = np.reciprocal(levels, out=levels)  # [channels, draws, cells]

    def gradient(self, by_level: Floats) -> Floats:
        """Returns the gradient [4, channels, draws] by the logarithm of each curve parameter. It
        overwrites `by_level`, the gradient by the levels."""
        curves, weights = self._curves, self._weights
        by_odds = np.multiply(by_level, self.levels, out=by_level)
        by_odds -= by_odds * self.levels
        by_half, by_slope = -by_odds.sum(-1), np.vecdot(by_odds, self._log_dose)
        by_odds /= self._adstock
        by_log_weight = (by_odds @ self._lagged.mT) * weights
        by_log_weight -= by_log_weight.sum(-1, keepdims=True) * weights * _AREAS
        by_lag = by_log_weight @ _AGES * curves.shape / curves.mean_lag
        by_shape = by_log_weight @ np.log(_AGES) * curves.shape - by_lag
        return np.asarray(np.array([by_lag, by_shape, by_half, by_slope]) * curves.slope)
