"""How long conversions take, from the last touch.

The curve is estimated from converters alone, each given the time that it had. That does not
involve the conversion rate, so the two cannot be mistaken for each other. It works backwards in
time, as Lynden-Bell's estimator does: of the converters who could have taken up to t and did, how
many took about t? That reverse hazard is constant in log time within each of about twenty pieces.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.special import gammaln

from swanpath.columnar.arrays import Floats, Ints
from swanpath.columnar.table import JourneyTable

# The quantiles at which pieces end. They are closer in the long tail.
_LEVELS = (*np.linspace(0, 0.9, 16), 0.93, 0.96, 0.98, 0.99, 1)
_CONVERTERS_PER_PIECE = 10  # With fewer, pieces are merged.
# As if so many more had been watched through each piece. It keeps a thin tail from exploding.
_STEADYING_CONVERTERS = 2
# How many conversions a piece's shared value is worth against a channel's own. The data chooses.
_PRIOR_STRENGTHS = (2, 5, 15, 50, 200)
_EVIDENCE_FOR_OWN_CURVES = 3  # In log likelihood: a Bayes factor of 20.


class DelayCurve(BaseModel):
    edges: list[float]  # seconds; the last is the longest delay that was seen
    shared: list[float]  # the reverse hazard of each piece
    by_channel: dict[str, list[float]] = {}  # of the last touch; empty if they do not differ
    conversions: float

    @classmethod
    def fit(cls, table: JourneyTable, counts: Floats, as_of: float) -> Self | None:
        """Fits the curve, or returns None if no conversion has a known delay."""
        rows = np.flatnonzero(~np.isnan(table.delays) & (counts > 0))
        if not len(rows):
            return None
        counts, channels = counts[rows], _last_channels(table)[rows]
        delays, elapsed = table.delays[rows].clip(1), table.elapsed(as_of)[rows].clip(1)
        step = int(np.ceil(len(_LEVELS) * _CONVERTERS_PER_PIECE / len(rows)))
        levels = [0, *_LEVELS[::-1][::step][::-1]]
        edges = np.unique(np.quantile(delays, levels, weights=counts, method="inverted_cdf"))
        # Delays that are all alike still need a piece to fall in.
        edges = np.append(edges[0] / 2, edges)

        labels = table.touch_columns["channel"].labels or []
        events, exposures = np.zeros((2, len(labels), len(edges) - 1))
        np.add.at(events, (channels, np.searchsorted(edges, delays) - 1), counts)
        np.add.at(exposures, channels, counts[:, None] * _overlaps(edges, delays, elapsed))
        widths = np.diff(np.log(edges))
        shared = events.sum(0) / (exposures.sum(0) + _STEADYING_CONVERTERS * widths)
        own = _shrunk(events, exposures * shared)
        return cls(
            edges=edges.tolist(),
            shared=shared.tolist(),
            by_channel={
                label: (shared * own[code]).tolist()
                for code, label in enumerate(labels)
                if own is not None and events[code].any()
            },
            conversions=counts.sum(),
        )

    def maturity(self, table: JourneyTable, as_of: float) -> Floats:
        """Returns, for each journey, the share of conversions like its own that are in by then."""
        return self.maturity_at(self.curves_of(table), table.elapsed(as_of))

    def curves_of(self, table: JourneyTable) -> Ints:
        """Returns each journey's curve: 0 for the shared one, and then those of `by_channel`."""
        if not (self.by_channel and table.lengths.any()):
            return np.zeros(len(table), np.int32)
        numbers = {label: number for number, label in enumerate(self.by_channel, 1)}
        labels = table.touch_columns["channel"].labels or []
        return np.array([numbers.get(label, 0) for label in labels], np.int32)[
            _last_channels(table)
        ]

    def maturity_at(self, curves: Ints, elapsed: Floats) -> Floats:
        """Returns the share of conversions that are in after those seconds, on those curves."""
        edges, hazards = np.array(self.edges), np.array([self.shared, *self.by_channel.values()])
        whole = hazards * np.diff(np.log(edges))
        later = np.cumsum(whole[:, ::-1], axis=1)[:, ::-1] - whole
        elapsed = elapsed.clip(1).clip(edges[0], edges[-1])
        pieces = np.searchsorted(edges[1:], elapsed)
        rest = hazards[curves, pieces] * np.log(edges[pieces + 1] / elapsed)
        return np.asarray(np.exp(-rest - later[curves, pieces]))

    def share_within(self, seconds: Floats) -> Floats:
        ahead = _overlaps(np.array(self.edges), seconds, np.full(len(seconds), np.inf))
        return np.asarray(np.exp(-ahead @ np.array(self.shared)))


def still_to_come(probabilities: Floats, maturity: Floats) -> Floats:
    """Returns the chance of converting yet, for a journey that has not so far."""
    return np.asarray(probabilities * (1 - maturity) / (1 - probabilities * maturity).clip(1e-12))


def _last_channels(table: JourneyTable) -> Ints:
    """Returns each journey's last channel, which is meaningless if it has no touch."""
    return np.asarray(table.touch_columns["channel"].values[table.ends - 1], dtype=np.int64)


def _overlaps(edges: Floats, starts: Floats, ends: Floats) -> Floats:
    """Returns the log time that each span spends in each piece, as [spans, pieces]."""
    low, high = np.maximum(starts[:, None], edges[:-1]), np.minimum(ends[:, None], edges[1:])
    return np.asarray(np.log(np.maximum(high / low, 1)))


def _shrunk(events: Floats, expected: Floats) -> Floats | None:
    """Returns each channel's factor on each piece, under the gamma prior that explains the data
    best.

    A channel gets the shared value for delays that none of its converters has had time for.
    """

    def evidence(strength: float) -> float:
        own = gammaln(events + strength) - gammaln(strength) + strength * np.log(strength)
        return float((own - (events + strength) * np.log(expected + strength) + expected).sum())

    strength = max(_PRIOR_STRENGTHS, key=evidence)
    if evidence(strength) < _EVIDENCE_FOR_OWN_CURVES:
        return None
    return np.asarray((events + strength) / (expected + strength))
