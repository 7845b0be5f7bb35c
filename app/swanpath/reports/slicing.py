"""Which journeys and spend a report covers, and the row that each touch belongs to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from swanpath.attribution.timelines import Credited
from swanpath.domain.errors import InvalidInput
from swanpath.experiments.calibration import Cells
from swanpath.model.arrays import Bools, Floats, Ints
from swanpath.model.table import MISSING, Column
from swanpath.reports.segment import Segment, Span
from swanpath.schemas.datasets import Spend
from swanpath.schemas.reports import PERIODS, ReportQuery

UNDATED = 0
_ALWAYS_THERE = ("channel", "campaign", *PERIODS)


@dataclass(frozen=True)
class Slice:
    """Of one segment. Credit goes by the journey's date, and spend by the touch's own."""

    keys: list[str | None]
    in_range: Bools  # for each journey
    billed: Bools  # for each touch
    key_of: Ints  # for each touch: the row that its credit goes to
    billed_to: Ints  # and the row that its cost goes to
    touch_days: Ints  # UNDATED unless the query has dates, or the slicer needs them
    periods: Ints | None  # for each journey, if rows are periods

    def keys_of(self, orders: Ints, touches: Ints) -> Ints:
        """A touch may be of an earlier journey than the order that it earns credit for."""
        return self.key_of[touches] if self.periods is None else self.periods[orders]


@dataclass(frozen=True)
class Slicer:
    query: ReportQuery
    # `by`, with a feature's name in full.
    column: str
    needs_days: bool = False

    @classmethod
    def of(cls, query: ReportQuery, segments: Iterable[Segment]) -> Self:
        """Looks at no more segments than it takes to find the feature."""
        if query.by in _ALWAYS_THERE:
            return cls(query, query.by)
        features: set[str] = set()
        for segment in segments:
            features |= {n for n in segment.table.touch_columns if n.startswith("features.")}
            for name in (query.by, f"features.{query.by}"):
                if name in features:
                    return cls(query, name)
        choices = ", ".join([*_ALWAYS_THERE, *sorted(features)])
        raise InvalidInput(f"no touch has this feature; choose from {choices}", field="by")

    def __call__(self, segment: Segment) -> Slice:
        query, keys, owners = self.query, _Keys(), segment.table.owners
        days, touch_days = self._days(segment)
        periods = keys.of_days(days, query.by) if query.by in PERIODS else None
        if periods is not None:
            key_of, billed_to = periods[owners], keys.of_days(touch_days, query.by)
        else:
            key_of = billed_to = keys.of_column(touch_column(segment, self.column))
        in_range = self._within(days)
        if query.customers != "all":
            in_range &= ~segment.table.converted | (
                segment.is_returning == (query.customers == "returning")
            )
        return Slice(
            keys.all, in_range, self._within(touch_days), key_of, billed_to, touch_days, periods
        )

    def table_spend(self, entries: Iterable[Spend]) -> dict[str | None, float]:
        """The spend table's costs in the range, by key."""
        costs: dict[str | None, float] = {}
        first, last = self.query.start or date.min, self.query.end or date.max
        for entry in entries:
            if first <= entry.date <= last:
                key = key_of_entry(entry, self.query.by)
                costs[key] = costs.get(key, 0) + entry.cost
        return costs

    def _days(self, segment: Segment) -> tuple[Ints, Ints]:
        """Of each journey, and of each touch."""
        query, table = self.query, segment.table
        if not (self.needs_days or query.start or query.end or query.by in PERIODS):
            return np.full(len(table), UNDATED), np.full(len(table.owners), UNDATED)
        zone = ZoneInfo(query.timezone or "UTC")
        return local_days(segment.moments, zone), local_days(segment.touch_times, zone)

    def _within(self, days: Ints) -> Bools:
        first = self.query.start.toordinal() if self.query.start else UNDATED
        return (first <= days) & (days <= (self.query.end or date.max).toordinal())


def require_dates(query: ReportQuery, span: Span, id_of: Callable[[int], str]) -> None:
    if (query.start or query.end) and span.undated_key is not None:
        raise InvalidInput(
            f"{span.undated:,} journeys have no date, such as {id_of(span.undated_key)!r}",
            field="from" if query.start else "to",
            code="undated-journeys",
        )


def touch_column(segment: Segment, name: str) -> Column:
    columns = segment.table.touch_columns
    return columns.get(name) or Column(np.full(len(segment.costs), MISSING), labels=[])


def cells_of(cells: Cells, segment: Segment, credit: Credited, zone: ZoneInfo) -> Ints:
    """The cell of a calibration that each pair is in."""
    channels, campaigns = (
        touch_column(segment, n).take(credit.touches) for n in ("channel", "campaign")
    )
    return cells.of_pairs(channels, campaigns, local_days(segment.moments[credit.orders], zone))


class _Keys:
    """Numbers the keys as they turn up."""

    def __init__(self) -> None:
        self._codes: dict[str | None, int] = {}

    @property
    def all(self) -> list[str | None]:
        return list(self._codes)

    def code(self, key: str | None) -> int:
        return self._codes.setdefault(key, len(self._codes))

    def of_days(self, days: Ints, period: str) -> Ints:
        distinct, index = np.unique(days, return_inverse=True)
        return self._codes_of([_period_key(day, period) for day in distinct.tolist()])[index]

    def of_column(self, column: Column) -> Ints:
        if column.labels is not None:
            return np.asarray(self._codes_of([None, *column.labels])[column.values - MISSING])
        distinct, index = np.unique(column.values, return_inverse=True)
        keys = [None if np.isnan(n) else str(n).removesuffix(".0") for n in distinct.tolist()]
        return self._codes_of(keys)[index]

    def _codes_of(self, keys: list[str | None]) -> Ints:
        return np.array([self.code(key) for key in keys], dtype=np.int64)


def key_of_entry(entry: Spend, by: str) -> str | None:
    if by in PERIODS:
        return _period_key(entry.date.toordinal(), by)
    return {"channel": entry.channel, "campaign": entry.campaign}.get(by)


def _period_key(day: int, period: str) -> str | None:
    """A week goes by its Monday."""
    if day == UNDATED:
        return None
    return date.fromordinal(day - (day - 1) % 7 if period == "week" else day).isoformat()


def local_days(moments: Floats, zone: ZoneInfo) -> Ints:
    """Calendar ordinals, by each day's own midnight, since offsets change."""
    known = ~np.isnan(moments)
    if not known.any():
        return np.full(len(moments), UNDATED)
    first, last = (
        datetime.fromtimestamp(moment, zone).toordinal()
        for moment in (moments[known].min(), moments[known].max())
    )
    midnights = [
        datetime.combine(date.fromordinal(day), time(), zone).timestamp()
        for day in range(first + 1, last + 1)
    ]
    return np.where(known, first + np.searchsorted(midnights, moments, side="right"), UNDATED)
