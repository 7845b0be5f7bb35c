"""A whole dataset in columns, with the money and the dates that no model reads."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from swanpath.domain.journey import Journey
from swanpath.model.arrays import Floats, Ints
from swanpath.model.table import JourneyTable, tabulate
from swanpath.schemas.datasets import Spend


@dataclass(frozen=True)
class Segment:
    """NaN marks what is unknown."""

    table: JourneyTable  # with the touches after a conversion too, since they cost money
    eligible: Ints  # how many of a journey's touches may get credit
    expired: Ints  # how many of the first of those are too old for a rule
    values: Floats
    moments: Floats  # of the conversion, or else of the last touch
    costs: Floats  # for each touch
    spend: Sequence[Spend]
    # Lets a cache name this very segment without keeping it alive.
    token: object = field(default_factory=object)

    @classmethod
    def of(cls, journeys: Iterable[Journey], spend: Sequence[Spend] = ()) -> Self:
        eligible, expired = array("q"), array("q")
        values, moments, costs = array("d"), array("d"), array("d")

        def noted() -> Iterator[Journey]:
            for journey in journeys:
                moment = journey.converted_at
                if moment is None and journey.touches:
                    moment = journey.touches[-1].time
                eligible.append(len(journey.eligible_touches()))
                expired.append(journey.expired_touches())
                values.append(_or_nan(journey.value))
                moments.append(_or_nan(moment))
                costs.extend(_or_nan(touch.cost) for touch in journey.touches)
                yield (
                    journey if journey.converted_at is None else replace(journey, converted_at=None)
                )

        table = tabulate(noted())
        return cls(
            table,
            np.asarray(eligible),
            np.asarray(expired),
            np.asarray(values),
            np.asarray(moments),
            np.asarray(costs),
            spend,
        )

    @cached_property
    def conversions(self) -> Floats:
        return np.asarray(self.table.counts * self.table.converted)

    @cached_property
    def revenue(self) -> Floats:
        """A conversion with no value counts as 1."""
        return np.asarray(self.conversions * np.nan_to_num(self.values, nan=1))

    @cached_property
    def converters(self) -> Ints:
        """The rows that have credit to give."""
        return np.flatnonzero(self.table.converted & (self.eligible > 0))

    def take(self, rows: Ints) -> JourneyTable:
        return self.table.take(rows, self.eligible[rows])

    def touches_of(self, rows: Ints) -> Ints:
        return self.table.touches_of(rows, self.eligible[rows])


def _or_nan(number: float | None) -> float:
    return math.nan if number is None else number
