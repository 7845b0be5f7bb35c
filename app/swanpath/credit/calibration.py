"""A correction of credit by experiments, and how it is applied. `experiments` fits it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel

from swanpath.columnar.arrays import Floats, Ints, StoredFloats
from swanpath.columnar.partition import Partition
from swanpath.columnar.slicing import earner_column, local_days
from swanpath.columnar.table import Column, distinct_pairs
from swanpath.credit.estimator import Corrected, Credited
from swanpath.schemas.reports import Tested

UNTESTED = -1
# More than any calendar ordinal.
_DAYS = 2**22
# So that a touch to which the model gives nothing can still gain.
_LEAST = 0.05

# How far a unit of spend in other days may yield otherwise than in the test.
_OTHER_SPEND = 0.2


class TestedCells(BaseModel):
    # A channel and a campaign, or None for the rest of that channel.
    units: list[tuple[str, str | None]]
    # For each cell, ascending: its unit's place times _DAYS, plus its first day.
    starts: list[int]

    @classmethod
    def of(cls, tests: Sequence[tuple[Sequence[str], Sequence[str], int, int]]) -> Self:
        """Makes the cells from each test's channels and campaigns, and its first and last day."""
        cuts: dict[tuple[str, str | None], set[int]] = {}
        for channels, campaigns, _, _ in tests:
            cuts |= {(one, name): {0} for one in channels for name in (None, *campaigns)}
        for channels, campaigns, first, last in tests:
            for unit in (unit for unit in cuts if _is_among(unit, channels, campaigns)):
                cuts[unit] |= {first, last + 1}
        starts = [n * _DAYS + day for n, days in enumerate(cuts.values()) for day in sorted(days)]
        return cls(units=list(cuts), starts=starts)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def unit_of(self) -> Ints:
        return np.array(self.starts, np.int64) // _DAYS

    def covered(
        self, channels: Sequence[str], campaigns: Sequence[str], first: int, last: int
    ) -> Ints:
        is_tested = np.array([_is_among(unit, channels, campaigns) for unit in self.units])
        days = np.array(self.starts) % _DAYS
        return np.flatnonzero(is_tested[self.unit_of] & (first <= days) & (days <= last))

    def of_pairs(self, channels: Column, campaigns: Column, days: Ints) -> Ints:
        """Returns the cell of each touch, given the day of its order."""
        places = {unit: n for n, unit in enumerate(self.units)}
        pairs, index = distinct_pairs(channels.values, campaigns)
        named = (((channels.labels or [])[code], campaign) for code, campaign in pairs)
        found = [places.get(pair, places.get((pair[0], None), UNTESTED)) for pair in named]
        units = np.array(found, np.int64)[index]
        return np.searchsorted(self.starts, units * _DAYS + days, side="right") - 1


def _is_among(
    unit: tuple[str, str | None], channels: Sequence[str], campaigns: Sequence[str]
) -> bool:
    return unit[0] in channels and (not campaigns or unit[1] in campaigns)


def leeway(credit: Credited, has_failed: bool) -> tuple[Floats, Floats, Floats]:
    """Returns, for each pair, its share, what it may take from its order's baseline, and its weight
    in its cell's errors. A failed model may give any number, so its shares are clipped."""
    owners = np.unique(credit.orders, return_inverse=True)[1]
    shares, given = credit.shares[0], credit.shares[0].clip(0)
    if has_failed:
        shares = given = given / np.bincount(owners, given).clip(1)[owners]
    claims = given + _LEAST / np.bincount(owners)[owners]
    rest = (1 - np.bincount(owners, shares)).clip(_LEAST)
    room = claims * (rest / np.bincount(owners, claims))[owners]
    return shares, room, given + _LEAST * room


class Yield(BaseModel):
    """Conversions for each unit of spend, of a channel that only experiments have measured."""

    rate: float
    error: float

    @classmethod
    def of(cls, rates: Floats, errors: Floats) -> Self:
        """Pools a channel's tests, each weighted by its precision."""
        weights = errors.clip(1e-12) ** -2.0
        rate = float(np.average(rates, weights=weights))
        # Tests that disagree are less sure than they seemed.
        scatter = max(float(weights @ (rates - rate) ** 2) / max(len(rates) - 1, 1), 1)
        return cls(rate=rate, error=np.sqrt(scatter / weights.sum() + (_OTHER_SPEND * rate) ** 2))


class Calibration(BaseModel):
    cells: TestedCells
    timezone: str
    has_failed: bool
    # For each cell: the part of a share that it loses; the part of its room that it gains; how much
    # of the model's own uncertainty is left; and, for each unit of mass, the errors of the tests.
    loss: StoredFloats
    gain: StoredFloats
    retained: StoredFloats
    errors: StoredFloats  # [cells, sources]
    # For each unit, `retained` over all its dates.
    unit_retained: list[float]
    # The channels whose credit is now mostly that of their tests.
    settled: list[str] = []
    # For each tested channel, its corrected credit over the model's own.
    scales: dict[str, float] = {}
    tests: list[Tested] = []
    yields: dict[str, Yield] = {}
    warnings: list[str] = []

    def retained_of(self, channel: str, campaign: str | None) -> float:
        return self._by_unit.get((channel, campaign), self._by_unit.get((channel, None), 1))

    def scale_of(self, channel: str) -> float:
        return self.scales.get(channel, 1)

    @cached_property
    def _by_unit(self) -> dict[tuple[str, str | None], float]:
        return dict(zip(self.cells.units, self.unit_retained, strict=True))

    def apply(self, credit: Credited, cells: Ints) -> Credited:
        shares, room, mass = leeway(credit, self.has_failed)
        loss, gain = np.append(self.loss, 0)[cells], np.append(self.gain, 0)[cells]
        retained = np.append(self.retained, 1)[cells]
        mean = shares - loss * shares.clip(0) + gain * room
        return replace(
            credit,
            shares=mean + retained * (credit.shares - credit.shares[0]),
            bounds=None if credit.bounds is None else retained * credit.bounds,
            corrected=Corrected(credit.shares[0], cells, mass, retained),
        )


def is_settled(retained: float, is_doubtful: bool) -> bool:
    """Returns whether credit now rests on experiments enough to be called theirs."""
    return retained <= (0.5 if is_doubtful else 0.75)


def cells_of(cells: TestedCells, partition: Partition, credit: Credited, zone: ZoneInfo) -> Ints:
    """Returns the cell of a calibration that each pair is in."""
    channels, campaigns = (
        earner_column(partition, n).take(credit.touches) for n in ("channel", "campaign")
    )
    return cells.of_pairs(channels, campaigns, local_days(partition.moments[credit.orders], zone))
