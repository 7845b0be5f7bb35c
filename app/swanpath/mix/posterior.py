"""The mix model's log density and its gradient, with the baseline integrated out.

An observed series is the channels' responses, plus regressors such as weekdays and promotions,
plus noise that wanders on several time scales. A cosine transform makes that noise independent
across frequencies, so the likelihood needs no matrix as large as the series.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from swanpath.columnar.arrays import Floats
from swanpath.mix.curves import Curves, Response
from swanpath.mix.priors import PRIORS

# The noise's parts: the days for which each lasts, and how smooth it is.
_NOISES = ((0, 1), (3, 1), (15, 1), (120, 1), (40, 2))
_CURVE_PRIORS = np.array([PRIORS.mean_lag, PRIORS.shape, PRIORS.half_saturation, PRIORS.slope])
# So far past the largest share, the density has fallen as by one standard deviation.
_WALL = 0.03
# With less noise than this, rounding errors make peaks in the likelihood.
_LEAST_VARIANCE = 1e-8


@dataclass(frozen=True)
class Observed:
    """A series that spend moves, over the mean of its sum across regions."""

    values: Floats  # [regions, periods]
    # Its first period on the grid of the spend, how many of those make one of its own, and the
    # days of one of its own.
    start: int
    every: int
    days: int
    # [regions, periods, any], each scaled so that its coefficient has a standard normal prior.
    regressors: Floats
    # A channel moves it by `of_visits` times the visits that it prompts, plus `of_orders` times
    # their orders, plus its own entry of `known`.
    of_visits: float
    of_orders: float
    known: Floats | float = 0
    # The regions' shares of the market, if it is of their departures from the nation. Otherwise
    # it has one row, for the nation.
    sizes: Floats | None = None

    def of(self, by_region: Floats) -> Floats:
        """Returns this series' part of an array of [..., regions, periods of the grid]."""
        window = by_region[..., self.start : self.start + self.values.shape[1] * self.every]
        if self.every > 1:
            window = window.reshape(*window.shape[:-1], -1, self.every).mean(-1)
        nation = window.sum(-2, keepdims=True)
        return np.asarray(nation if self.sizes is None else window - self.sizes[:, None] * nation)

    def add_gradient(self, total: Floats, by_value: Floats) -> None:
        """Adds the gradient by the argument of `of` to `total`, from that by its result."""
        if self.sizes is not None:
            by_value = by_value - (self.sizes @ by_value)[..., None, :]
        window = slice(self.start, self.start + self.values.shape[1] * self.every)
        total[..., window] += by_value.repeat(self.every, -1) / self.every

    @cached_property
    def spectra(self) -> Floats:
        """[_NOISES, regions * periods]: each part's variance at each frequency."""
        length = self.values.shape[1]
        roughness = 2 - 2 * np.cos(np.pi * np.arange(length) / length)
        parts = np.array([(1 + (days / self.days) ** 2 * roughness) ** -n for days, n in _NOISES])
        parts = (parts / parts.mean(1, keepdims=True))[:, None]
        if self.sizes is not None:
            # Chance in counts grows with the root of a region's size, and its swings with the size.
            sizes = self.sizes[:, None]
            parts = np.concatenate([parts[:1] * sizes, parts[1:] * sizes**2 / sizes.mean()])
        return np.asarray(parts.reshape(len(_NOISES), -1))

    @cached_property
    def _waves(self) -> Floats:
        waves = fft.dct(self.regressors, axis=1, norm="ortho")
        return np.asarray(waves.reshape(self.values.size, -1))

    @cached_property
    def _levels(self) -> Floats:
        """The variance that leaves each row's mean level free, and the least of any other."""
        levels = np.full(self.values.shape, _LEAST_VARIANCE)
        levels[:, 0] = 100 * self.values.shape[1]
        return levels.ravel()

    def likelihood(self, media: Floats, variances: Floats) -> tuple[Floats, Floats, Floats]:
        """Returns the log likelihood of each chain, and its gradients by the media and the
        variances."""
        residuals = fft.dct(self.values - media, norm="ortho").reshape(len(media), -1)
        weights = 1 / (variances @ self.spectra + self._levels)
        weighted = self._waves * weights[..., None]
        precision = self._waves.T @ weighted + np.eye(self._waves.shape[1])
        spread = weighted @ np.linalg.inv(precision)
        scaled = weights * residuals - np.matvec(spread, np.vecmat(residuals, weighted))
        level = np.log(weights).sum(1) - np.linalg.slogdet(precision)[1]
        level -= np.vecdot(residuals, scaled)
        by_variance = (scaled**2 - weights + np.vecdot(spread, weighted)) @ self.spectra.T
        by_media = fft.idct(scaled.reshape(media.shape), norm="ortho")
        return level / 2, by_media, by_variance / 2

    def coefficients(self, media: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """Returns the regressors' posterior means and standard deviations, for one point."""
        residuals = fft.dct(self.values - media, norm="ortho").ravel()
        weighted = self._waves.T / (variances @ self.spectra + self._levels)
        covariance = np.linalg.inv(weighted @ self._waves + np.eye(len(weighted)))
        return covariance @ weighted @ residuals, covariance


@dataclass(frozen=True)
class Parameters:
    """The model's parameters. The last axis of each array is that of the chains, or of the
    draws."""

    curves: Curves
    # [channels, chains]: the share of visits that each prompts, and how well those convert. With no
    # log, `prompted` is the share of the outcome.
    prompted: Floats
    quality: Floats
    variances: Floats  # [series, _NOISES, chains]


@dataclass(frozen=True)
class Posterior:
    """The log density. Its points are the logarithms of the parameters, each standardised by its
    prior."""

    lagged: Floats  # [channels, LAGS, regions, periods], in multiples of the usual spend
    sizes: Floats  # [regions]: their shares of the market
    observed: Sequence[Observed]
    prior_shares: Floats  # [channels]: the modes of the logarithm of `prompted`, as shares

    @property
    def size(self) -> int:
        return 6 * len(self.lagged) + 2 + len(_NOISES) * len(self.observed)

    def parameters(self, points: Floats) -> Parameters:
        by_channel, _, noises = self._parts(points)
        medians, spreads = _CURVE_PRIORS.T[..., None, None]
        quality = np.exp(PRIORS.channel_quality_spread * by_channel[5])
        return Parameters(
            Curves(*medians * np.exp(spreads * by_channel[:4])),
            prompted=self.prior_shares[:, None] * np.exp(PRIORS.channel_spread * by_channel[4]),
            quality=quality if self._has_visits else np.ones_like(quality),
            variances=(PRIORS.noise.median * np.exp(PRIORS.noise.spread * noises)) ** 2,
        )

    def prior_points(self, count: int, rng: np.random.Generator) -> Floats:
        points, freedom = rng.normal(size=(count, self.size)), PRIORS.degrees_of_freedom
        by_channel, _, _ = self._parts(points)
        shared = rng.standard_t(freedom, (2, 1, count)) * self._shared_spreads[:, None]
        own = rng.standard_t(freedom, by_channel[4:].shape)
        # Each side is as likely as it is wide.
        sides = np.where(rng.random(own[0].shape) < (1 + PRIORS.channel_skew) / 2, -1, 1)
        own[0] = np.abs(own[0]) * (sides - PRIORS.channel_skew)
        by_channel[4:] = own + shared
        return points

    def media(self, point: Floats) -> list[Floats]:
        """Returns what the channels add to each observed series."""
        parameters = self.parameters(point[None])
        _, shares, _ = self._responses(parameters)
        return [
            one.of(self._summed(self._amounts(one, parameters), shares))[0] for one in self.observed
        ]

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        # A path that has diverged must still be worked out, to be refused.
        is_sane = np.abs(points).max(1) < 40
        points = np.where(is_sane[:, None], points, 0)
        level, gradient = self._prior(points)
        by_channel, _, by_noise = self._parts(gradient)
        parameters = self.parameters(points)
        prompted, orders = parameters.prompted, parameters.prompted * parameters.quality
        response, shares, totals = self._responses(parameters)

        amounts = np.array([self._amounts(one, parameters) for one in self.observed])
        by_cell = np.zeros((len(amounts), len(points), *self.lagged.shape[2:]))
        for place, one in enumerate(self.observed):
            variances = parameters.variances[place].T
            media = one.of(self._summed(amounts[place], shares))
            own, by_media, by_variance = one.likelihood(media, variances)
            level += own
            one.add_gradient(by_cell[place], by_media)
            by_noise[place] += (2 * PRIORS.noise.spread * variances * by_variance).T
        # [chains, series, cells]
        by_cell = by_cell.reshape(len(amounts), len(points), -1).swapaxes(0, 1).astype(np.float32)
        by_amount = (by_cell @ shares.transpose(1, 2, 0)).transpose(1, 2, 0)
        by_share = (amounts.T.astype(np.float32) @ by_cell).swapaxes(0, 1)
        # A share is a level over the channel's mean level.
        by_share -= ((amounts * by_amount).sum(0) / self.lagged.shape[3])[..., None]
        by_share *= self._cell_sizes
        by_channel[:4] += response.gradient(by_share) / totals * _CURVE_PRIORS[:, 1, None, None]

        excess = (prompted.sum(0) - PRIORS.largest_share).clip(0) / _WALL
        level -= excess**2 / 2
        of_visits, of_orders = np.array([(o.of_visits, o.of_orders) for o in self.observed]).T
        by_orders = np.tensordot(of_orders, by_amount, 1) * orders
        by_visits = (np.tensordot(of_visits, by_amount, 1) - excess / _WALL) * prompted
        by_channel[4] += PRIORS.channel_spread * (by_visits + by_orders)
        by_channel[5] += PRIORS.channel_quality_spread * by_orders * self._has_visits
        return np.where(is_sane, level, -np.inf), gradient

    def _responses(self, parameters: Parameters) -> tuple[Response, Floats, Floats]:
        """Returns the response, each cell's level over the nation's mean level, and that mean."""
        response = Response(parameters.curves, self.lagged.reshape(*self.lagged.shape[:2], -1))
        shares = response.levels * self._cell_sizes
        totals = shares.sum(-1) / self.lagged.shape[3]
        shares /= totals[..., None]
        return response, shares, totals

    def _summed(self, amounts: Floats, shares: Floats) -> Floats:
        """Returns the channels' summed effect, as [chains, regions, periods]."""
        summed = amounts.T[:, None].astype(np.float32) @ shares.swapaxes(0, 1)
        return np.asarray(summed.reshape(-1, *self.lagged.shape[2:]), np.float64)

    @staticmethod
    def _amounts(one: Observed, parameters: Parameters) -> Floats:
        rate = one.of_visits + one.of_orders * parameters.quality
        return np.asarray(parameters.prompted * rate + np.reshape(one.known, (-1, 1)))

    def _prior(self, points: Floats) -> tuple[Floats, Floats]:
        """Returns the log prior and its gradient. Shares and qualities lie around a level that all
        channels share, with Student's tails."""
        gradient, freedom = -points, PRIORS.degrees_of_freedom
        (by_channel, shared, noises), (by_own, by_shared, _) = map(self._parts, (points, gradient))
        level = -((by_channel[:4] ** 2).sum((0, 1)) + (noises**2).sum((0, 1))) / 2
        own = by_channel[4:] - (self._shared_spreads * shared)[:, None]
        widths = 1 - PRIORS.channel_skew * np.sign(own[0])
        own[0] /= widths
        for deviations, by_them in ((own, by_own[4:]), (shared[:, None], by_shared[:, None])):
            level -= (freedom + 1) / 2 * np.log1p(deviations**2 / freedom).sum((0, 1))
            by_them[:] = -(freedom + 1) * deviations / (freedom + deviations**2)
        by_own[4] /= widths
        by_shared -= self._shared_spreads * by_own[4:].sum(1)
        return level, gradient

    def _parts(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Returns views of [6, channels, chains], [2, chains] and [series, _NOISES, chains]."""
        columns, own = points.T, 6 * len(self.lagged)
        return (
            columns[:own].reshape(6, -1, len(points), copy=False),
            columns[own : own + 2],
            columns[own + 2 :].reshape(-1, len(_NOISES), len(points), copy=False),
        )

    @cached_property
    def _shared_spreads(self) -> Floats:
        of_shares = PRIORS.total_spread / PRIORS.channel_spread
        return np.array([[of_shares], [PRIORS.quality_spread / PRIORS.channel_quality_spread]])

    @cached_property
    def _cell_sizes(self) -> Floats:
        return self.sizes.repeat(self.lagged.shape[3]).astype(np.float32)

    @cached_property
    def _has_visits(self) -> bool:
        return any(one.of_visits for one in self.observed)
