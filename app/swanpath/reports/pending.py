"""The conversions that open journeys are still expected to make."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from swanpath.attribution.shapley import Shares
from swanpath.model.arrays import Floats, Ints
from swanpath.model.delays import still_to_come
from swanpath.model.ensemble import Model
from swanpath.reports.segment import Segment
from swanpath.reports.slicing import Slice
from swanpath.training.sampling import Sample, draw

# Credit costs far more than a probability, so the split among rows goes by a sample.
_SAMPLED_JOURNEYS = 1_500
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Pending:
    """The open journeys of a segment, and how many conversions each is expected to make."""

    rows: Ints
    conversions: Floats

    @classmethod
    def of(cls, segment: Segment, model: Model) -> Self | None:
        """As of the latest time in the data. None if the model or the data has no times."""
        if model.manifest.delays is None or np.isnan(segment.moments).all():
            return None
        rows = np.flatnonzero(~segment.table.converted & ~np.isnan(segment.moments))
        maturity = (
            model.maturity(segment.take(rows), float(np.nanmax(segment.moments)))
            if len(rows)
            else None
        )
        if maturity is None or not (is_young := maturity < 1 - _NEGLIGIBLE).any():
            return cls(rows[:0], np.empty(0))
        table = segment.take(rows[is_young])
        chances = still_to_come(model.member_probabilities(table).mean(0), maturity[is_young])
        return cls(rows[is_young], chances * table.counts)

    def sample(self, part: Slice) -> Sample:
        """Journeys of the slice, with counts that add up to all that it expects."""
        inside = part.in_range[self.rows] & (self.conversions > 0)
        whole = Sample(self.rows[inside], self.conversions[inside])
        if len(whole.rows) <= _SAMPLED_JOURNEYS:
            return whole
        some = draw(whole, _SAMPLED_JOURNEYS, np.random.default_rng(0))
        return Sample(some.rows, some.counts * whole.total / some.total)


def expected_by_key(segment: Segment, part: Slice, sample: Sample, shares: Shares) -> Floats:
    """[keys + 1]. The last is the baseline."""
    credit = shares.ensemble * np.repeat(sample.counts, segment.eligible[sample.rows])
    by_key = np.bincount(part.key_of[segment.touches_of(sample.rows)], credit, len(part.keys))
    return np.append(by_key, round(sample.total - by_key.sum(), 9))
