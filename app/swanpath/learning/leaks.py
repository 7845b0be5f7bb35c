"""Finds ways in which the data gives the label away."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from swanpath.learning.arrays import Floats, Ints
from swanpath.learning.table import MISSING, Column, JourneyTable

_BINS = 16
_NEARLY_ALWAYS = 0.99
_LEAST_SUPPORT = 10


@dataclass(frozen=True)
class Finding:
    name: str
    share: float


def giveaway(table: JourneyTable, counts: Floats) -> Finding:
    """The input whose values, on their own, mark the largest share of conversions as certain.

    A value is certain if journeys with it fail to convert at most a hundredth as often as the
    others do, which allows for any base rate.
    """
    won, lost = counts * table.converted, counts * ~table.converted
    columns = table.touch_columns | {"time": Column(table.ages())}
    sources = [(name, column, table.owners) for name, column in columns.items()]
    sources += [(name, c, np.arange(len(table))) for name, c in table.context_columns.items()]
    findings = []
    for name, column, owners in sources:
        codes = _codes(column, (won / won.sum() + lost / lost.sum())[owners])
        # A journey counts once for each value that it has.
        journeys, codes = np.divmod(np.unique(owners * (codes.max() + 1) + codes), codes.max() + 1)
        wins, losses = (np.bincount(codes, amounts[journeys]) for amounts in (won, lost))
        allowed = (1 - _NEARLY_ALWAYS) * (wins + losses) * lost.sum() / counts.sum()
        # Where most journeys convert, it takes a longer run of conversions to mean anything.
        certain = (losses <= allowed) & (wins * lost.sum() / counts.sum() >= _LEAST_SUPPORT)
        findings.append(Finding(name, won[np.unique(journeys[certain[codes]])].sum() / won.sum()))
    return max(findings, key=lambda finding: finding.share)


def different_cuts(table: JourneyTable, counts: Floats) -> Finding:
    """The measure by which the most journeys of one class lie outside the other's whole range."""
    spans = table.ages()[table.ends - table.lengths]
    measures = {"number of touches": table.lengths.astype(np.float64), "span of time": spans}
    findings = [
        Finding(name, share)
        for name, values in measures.items()
        for share in _shares_outside(values, table, counts * ~np.isnan(values))
    ]
    return max(findings, key=lambda finding: finding.share)


def _shares_outside(values: Floats, table: JourneyTable, counts: Floats) -> Iterator[float]:
    for label in (True, False):
        own, other = (counts * (table.converted == side) for side in (label, not label))
        if own.any() and other.any():
            seen = values[other > 0]
            share = own[(values < seen.min()) | (values > seen.max())].sum() / own.sum()
            # A small class has a narrow range by chance.
            yield float(share - _LEAST_SUPPORT / other.sum())


def _codes(column: Column, balanced_weights: Floats) -> Ints:
    """Numbers are binned with both classes weighed alike, or the rare class would share a bin."""
    if column.labels is not None:
        return np.asarray(column.values - MISSING, dtype=np.int64)
    known = ~np.isnan(column.values)
    if not balanced_weights[known].any():
        return np.zeros(len(known), dtype=np.int64)
    levels, values = np.linspace(0, 1, _BINS + 1), column.values[known]
    edges = np.quantile(values, levels, weights=balanced_weights[known], method="inverted_cdf")
    # An edge is a bin of its own, so that a common value such as 0 is kept apart.
    below, through = (np.searchsorted(edges, column.values, side) for side in ("left", "right"))
    return np.where(known, 1 + below + through, 0)
