"""A dataset's touches, orders and spend, day by day."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from swanpath.columnar.arrays import Bools, Floats
from swanpath.columnar.partition import Partition, Span
from swanpath.columnar.slicing import local_days, touch_column
from swanpath.domain.journey import DAY
from swanpath.schemas.datasets import Spend

_MOST_CHANNELS, _MOST_DAYS = 50, 3_660
_MOST_CELLS = 1_000_000
# Every time zone's midnight is at the start of one.
_QUARTER_HOUR = 900.0
# A stray early event is no start of the log.
_STRAYS = 1e-3


@dataclass(frozen=True)
class Daily:
    first_day: date
    # By channel, the largest first.
    touches: dict[str, Floats]
    orders: Floats
    # Of those, the ones whose person has a touch.
    matched: Floats
    # For the channels of the spend table: NaN on the days that it does not speak for.
    spend: dict[str, Floats]
    # The channels whose touches have costs of their own.
    priced: frozenset[str]


class DayCounter:
    """Daily counts, added up one partition at a time. What has no time is passed over."""

    def __init__(self, span: Span, zone: str) -> None:
        self._zone, self._since = ZoneInfo(zone), span.last - _MOST_DAYS * DAY
        self._touches: list[pl.DataFrame] = []
        self._priced: Counter[str] = Counter()
        self._orders: list[pl.DataFrame] = []
        # Journeys that were sent as such may go on after their order, and after the log's end.
        self._until = span.last

    def add(self, partition: Partition) -> None:
        table = partition.table
        if (times := table.touch_columns.get("time")) is not None:
            is_dated = (self._since <= times.values) & (times.values <= self._until)
            if is_dated.any():
                self._add_touches(partition, times.values, is_dated)
        won = np.flatnonzero(table.converted & (partition.moments >= self._since))
        rows = {
            "day": local_days(partition.moments[won], self._zone),
            "count": table.counts[won],
            "matched": table.counts[won] * partition.is_matched[won],
        }
        self._orders.append(pl.DataFrame(rows).group_by("day").sum())

    def _add_touches(self, partition: Partition, times: Floats, is_dated: Bools) -> None:
        """Counts touches by day. It runs in every report, so it looks days up in a table."""
        table, channels = partition.table, touch_column(partition, "channel")
        dated = slice(None) if is_dated.all() else is_dated
        quarters = (times[dated] / _QUARTER_HOUR).astype(np.int64)
        starts = np.arange(quarters.min(), quarters.max() + 1)
        days = local_days(starts * _QUARTER_HOUR, self._zone)
        codes, labels = channels.values[dated], channels.labels or []
        counts = np.repeat(table.counts, table.lengths)[dated]
        cells = ((days - days[0]) * len(labels))[quarters - starts[0]] + codes
        if cells.max() < _MOST_CELLS:
            sums = np.bincount(cells, counts)
            cells, sums = np.flatnonzero(sums), sums[sums > 0]
        else:
            cells, places = np.unique(cells, return_inverse=True)
            sums = np.bincount(places, counts)
        names = pl.Series(labels, dtype=pl.String).gather(cells % len(labels))
        rows = {"channel": names, "day": days[0] + cells // len(labels), "count": sums}
        self._touches.append(pl.DataFrame(rows))
        priced = np.bincount(codes, counts * (partition.costs[dated] > 0), len(labels))
        self._priced.update(dict(zip(labels, priced.tolist(), strict=True)))

    def finish(self, spend: Sequence[Spend]) -> Daily | None:
        every = [one.select("day", "count") for one in (*self._touches, *self._orders)]
        if not sum(map(len, every)):
            return None
        totals = pl.concat(every).sort("day")
        is_within = totals["count"].cum_sum() > _STRAYS * float(totals["count"].sum())
        first, last = totals["day"].filter(is_within)[0], totals["day"][-1]

        def by_day(rows: pl.DataFrame, name: str = "count") -> Floats:
            rows = rows.filter(pl.col("day") >= first)
            days, amounts = rows["day"].to_numpy() - first, rows[name].to_numpy()
            return np.bincount(days, amounts, last - first + 1).astype(np.float64)

        orders, touches, priced = pl.concat(self._orders), {}, set()
        if self._touches:
            seen = pl.concat(self._touches)
            sizes = seen.group_by("channel").agg(pl.sum("count"))
            largest = sizes.sort(-pl.col("count"), "channel").head(_MOST_CHANNELS)
            touches = {name: by_day(seen.filter(channel=name)) for name in largest["channel"]}
            priced = {name for name, size in largest.rows() if self._priced[name] > size / 2}
        return Daily(
            date.fromordinal(first),
            touches,
            by_day(orders),
            by_day(orders, "matched"),
            spend_by_day([one for one in spend if one.channel in touches], first, last),
            frozenset(priced),
        )


def spend_by_day(entries: Sequence[Spend], first: int, last: int) -> dict[str, Floats]:
    """Returns each channel's daily spend: 0 in gaps between its rows, and NaN outside them."""
    days, by_channel = np.arange(first, last + 1), dict[str, list[tuple[int, float]]]()
    for one in entries:
        by_channel.setdefault(one.channel, []).append((one.date.toordinal(), one.cost))
    found = {}
    for channel, rows in by_channel.items():
        dates, costs = (np.array(one) for one in zip(*rows, strict=True))
        inside = (first <= dates) & (dates <= last)
        sums = np.bincount(dates[inside] - first, costs[inside], len(days))
        found[channel] = np.where((dates.min() <= days) & (days <= dates.max()), sums, np.nan)
    return found
