"""Which journeys and spend a report covers, and the row that each touch belongs to."""

from dataclasses import dataclass
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np

from swanpath.domain.errors import InvalidInput
from swanpath.model.arrays import Bools, Floats, Ints
from swanpath.model.table import MISSING, Column
from swanpath.reports.segment import Segment
from swanpath.schemas.datasets import Spend
from swanpath.schemas.reports import PERIODS, ReportQuery

_UNDATED = 0


@dataclass(frozen=True)
class Slice:
    keys: list[str | None]
    in_range: Bools  # for each journey
    key_of: Ints  # for each touch: the row that its credit goes to
    listed: Bools  # for each key: whether anything in the range has it
    spend: Floats  # for each key; NaN if unknown
    partly_priced: Bools  # for each key: its spend leaves some touches out


def slice_of(segment: Segment, query: ReportQuery, zone: ZoneInfo) -> Slice:
    """Credit goes by the journey's date, and spend by the touch's own."""
    table = segment.table
    days = _local_days(segment.moments, zone)
    if (query.start or query.end) and (undated := np.flatnonzero(days == _UNDATED)).size:
        raise InvalidInput(
            f"{len(undated):,} journeys have no date, such as {table.id_of(undated[0])!r}",
            code="undated-journeys",
            field="from" if query.start else "to",
        )
    touch_days = days[table.owners]
    if "time" in table.touch_columns:
        own_days = _local_days(table.touch_columns["time"].values, zone)
        touch_days = np.where(own_days == _UNDATED, touch_days, own_days)

    keys = _Keys()
    if query.by in PERIODS:
        key_of, billed_to = (keys.of_days(d, query.by) for d in (days[table.owners], touch_days))
    else:
        key_of = billed_to = keys.of_column(_column(segment, query.by))

    # The spend table speaks for each channel that it names; the others go by their touches' costs.
    in_table = _is_among(_column(segment, "channel"), {entry.channel for entry in segment.spend})
    billed = _within(touch_days, query)
    priced = billed & ~in_table & ~np.isnan(segment.costs)
    entries = [entry for entry in segment.spend if _within(np.array(entry.date.toordinal()), query)]
    entry_keys = np.array([keys.code(_key_of_entry(e, query.by)) for e in entries], dtype=np.int64)
    paid_keys = np.append(billed_to[priced], entry_keys)
    paid = np.append(
        (segment.costs * table.counts[table.owners])[priced], [entry.cost for entry in entries]
    )

    in_range = _within(days, query)
    return Slice(
        keys=keys.all,
        in_range=in_range,
        key_of=key_of,
        listed=keys.among(key_of[in_range[table.owners]]) | keys.among(paid_keys),
        spend=np.where(keys.among(paid_keys), np.bincount(paid_keys, paid, len(keys.all)), np.nan),
        partly_priced=keys.among(paid_keys)
        & keys.among(billed_to[billed & ~priced & ~(in_table & keys.among(entry_keys)[billed_to])]),
    )


class _Keys:
    """Numbers the keys as they turn up."""

    def __init__(self) -> None:
        self._codes: dict[str | None, int] = {}

    @property
    def all(self) -> list[str | None]:
        return list(self._codes)

    def code(self, key: str | None) -> int:
        return self._codes.setdefault(key, len(self._codes))

    def among(self, codes: Ints) -> Bools:
        return np.bincount(codes, minlength=len(self._codes)) > 0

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


def _column(segment: Segment, by: str) -> Column:
    columns = segment.table.touch_columns
    if by in ("channel", "campaign"):
        return columns.get(by) or Column(np.full(len(segment.costs), MISSING), labels=[])
    features = [name for name in columns if name.startswith("features.")]
    for name in (by, f"features.{by}"):
        if name in features:
            return columns[name]
    choices = ", ".join(["channel", "campaign", *PERIODS, *features])
    raise InvalidInput(f"no touch has this feature; choose from {choices}", field="by")


def _is_among(column: Column, labels: set[str]) -> Bools:
    listed = np.array([label in labels for label in column.labels or []], dtype=np.bool_)
    return np.asarray(listed[column.values])


def _key_of_entry(entry: Spend, by: str) -> str | None:
    if by in PERIODS:
        return _period_key(entry.date.toordinal(), by)
    return {"channel": entry.channel, "campaign": entry.campaign}.get(by)


def _period_key(day: int, period: str) -> str | None:
    """A week goes by its Monday."""
    if day == _UNDATED:
        return None
    return date.fromordinal(day - (day - 1) % 7 if period == "week" else day).isoformat()


def _within(days: Ints, query: ReportQuery) -> Bools:
    first = query.start.toordinal() if query.start else _UNDATED
    return (first <= days) & (days <= (query.end or date.max).toordinal())


def _local_days(moments: Floats, zone: ZoneInfo) -> Ints:
    """Calendar ordinals, by each day's own midnight, since offsets change."""
    known = ~np.isnan(moments)
    if not known.any():
        return np.full(len(moments), _UNDATED)
    first, last = (
        datetime.fromtimestamp(moment, zone).toordinal()
        for moment in (moments[known].min(), moments[known].max())
    )
    midnights = [
        datetime.combine(date.fromordinal(day), time(), zone).timestamp()
        for day in range(first + 1, last + 1)
    ]
    return np.where(known, first + np.searchsorted(midnights, moments, side="right"), _UNDATED)
