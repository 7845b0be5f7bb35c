"""A log with a row for each event of each user."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from swanpath.domain import limits
from swanpath.domain.event import Event
from swanpath.ingest.cells import Cells
from swanpath.ingest.files.table import LINE
from swanpath.ingest.grouping import KEY
from swanpath.ingest.packing import pack_events
from swanpath.ingest.shapes.base import FINGERPRINT, FileShape
from swanpath.ingest.shapes.log_checks import LogChecks
from swanpath.ingest.shapes.log_rows import LogRows, read_log_rows
from swanpath.ingest.shapes.orders import Orders
from swanpath.ingest.shapes.people import ID_COLUMNS, has_a_pair, read_ids, with_guests, with_links
from swanpath.ingest.shapes.visits import one_touch_a_visit
from swanpath.schemas.values import without_nulls

_ROWS_AT_ONCE = 20_000
# Between the touches of one day that has no clock.
_STEP_SECONDS = 1e-3
_FLAGS = ("touches", "is_page", "converts", "refunds", "is_bare")
_WRITTEN = ("channel", "source", "medium", "order_id")
_OF_EVENTS = {
    *(KEY, "id", "time", "touches", "converts", "refunds", "links", "is_void", "goal", "sales"),
    *("campaign", "cost", "features", "context", "visit_ends", "converted_at", "value"),
    *("later_by", "day_later_by", "written", *_WRITTEN, "ids"),
}


class Events(FileShape):
    @cached_property
    def _checks(self) -> LogChecks:
        return LogChecks(self.layout, self.mapping, self.diagnostics, self.channel_of)

    @cached_property
    def _orders(self) -> Orders:
        return Orders(self.table, self.layout, self.mapping, self.diagnostics)

    def rows(self, cells: Cells) -> pl.DataFrame:
        self._orders.pass_over_further_lines(cells)
        log = read_log_rows(cells, self.mapping, self.diagnostics, self.converter)
        log = replace(log, order_id=self._orders.ids(cells, log.order_id))
        cells.require(log.time, "time", where=log.touches | log.converted_at.is_null())
        cells.refuse(
            log.touches & (log.converted_at < log.time), "converted_at", "it is before the touch"
        )
        user, ids = read_ids(cells)
        common = {FINGERPRINT: self.fingerprints(cells), "time": log.time, **ids}
        common |= {"id": cells.identifier("event_id"), "signs_in": log.signs_in}
        details = _details(log) | self._orders.columns(cells, log) | self.feature_cells(cells)
        rows = cells.good(
            self.diagnostics,
            **{KEY: with_guests(user, cells, log, self.diagnostics)},
            **common,
            **details,
            is_bare=cells.is_bare("time"),
        )
        if len(ids) < 2:
            return rows
        others = pl.DataFrame({KEY: user, LINE: cells.frame[LINE]} | common).filter(log.left_out)
        others = others.filter(has_a_pair(list(ids)), pl.col("time").is_not_null())
        self.diagnostics.tally(
            "Sign-ins that lack a second id or a time, and so link no one",
            int(log.signs_in.sum()) - int(others["signs_in"].sum()),
        )
        others = others.with_columns(pl.lit(False).alias(flag) for flag in _FLAGS)
        return pl.concat([rows, others], how="diagonal")

    def assemble(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = self.without_repeats(rows).sort(KEY, "time", FINGERPRINT)
        rows = self._orders.assemble(one_touch_a_visit(rows, self.diagnostics))
        rows = self._with_days_in_order(with_links(rows))
        self._checks.observe(rows)
        for group in ("features", "context"):
            if (struct := self.struct_of(group)) is not None:
                rows = rows.with_columns(struct.alias(group))
        # Of rows with the same id the last one holds, so those must be stored in the file's order.
        if rows["id"].null_count() < len(rows):
            rows = rows.sort(KEY, LINE)
        alike: Counter[str] = Counter()
        return pl.concat(
            pack_events(e for row in some.iter_rows(named=True) for e in _events(row, alike))
            for some in _slimmed(rows).iter_slices(_ROWS_AT_ONCE)
        )

    def finish(self) -> None:
        self._checks.conclude()

    def _with_days_in_order(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A day's touches that have no clock keep the order of their lines, or its reverse if the
        user's days run backwards. A sale that one of them tells of follows them all."""
        dated = rows.filter("is_bare", "touches")
        if dated.n_unique([KEY, "time"]) == len(dated):
            return rows
        line = pl.col(LINE)
        ordered = pl.when((line.first() > line.last()) & (pl.col("time").n_unique() > 1)).then(
            -line
        )
        dated = dated.with_columns(place=ordered.otherwise(line).over(KEY))
        steps = dated.select(
            LINE,
            later_by=(pl.col("place").rank("ordinal").over(KEY, "time") - 1) * _STEP_SECONDS,
            day_later_by=(pl.len().over(KEY, "time") - 1) * _STEP_SECONDS,
        )
        return rows.join(steps, on=LINE, how="left", maintain_order="left")


def _details(log: LogRows) -> dict[str, pl.Series]:
    origin = log.origin
    named = {name: getattr(origin, name) for name in ("channel", "source", "medium", "campaign")}
    told = "touches is_page converts refunds goal sales converted_at order_id cost".split()
    written = zip(_WRITTEN, (*origin.written, log.written_order_id), strict=True)
    return (
        named
        | origin.clues
        | {name: getattr(log, name) for name in told}
        | {f"written_{name}": values for name, values in written}
    )


def _slimmed(rows: pl.DataFrame) -> pl.DataFrame:
    """Only the columns that events are made of and that say something, since each costs time."""
    differs = pl.any_horizontal(pl.col(n).ne_missing(pl.col(f"written_{n}")) for n in _WRITTEN)
    written = pl.struct(pl.col(f"written_{name}").alias(name) for name in _WRITTEN)
    if rows.select(differs.any()).item():
        rows = rows.with_columns(written=pl.when(differs).then(written))
    if ids := {kind: column for kind, column in ID_COLUMNS.items() if column in rows}:
        rows = rows.with_columns(ids=pl.struct(pl.col(c).alias(kind) for kind, c in ids.items()))
    return rows.select(
        column
        for column in rows
        if column.name in _OF_EVENTS and column.null_count() < len(column)
        if column.dtype != pl.Boolean or column.any()
    )


def _events(row: dict[str, Any], alike: Counter[str]) -> list[Event]:
    cell = row.get
    given, events = cell("id"), []
    ids: dict[str, str] = {}
    if "ids" in row:
        ids = {kind: one for kind, one in row["ids"].items() if one}
    if cell("touches"):
        touch = Event(
            "",
            row[KEY],
            "touch",
            row["time"],
            cell("channel"),
            cell("source"),
            cell("medium"),
            cell("campaign"),
            cell("cost"),
            without_nulls(row["features"]) if "features" in row else {},
            without_nulls(row["context"]) if "context" in row else {},
            cell("visit_ends"),
            ids=ids,
        )
        touch.id = given or _numbered(touch, row, alike)
        if "later_by" in row:
            touch.time += row["later_by"] or 0
        given = given and _suffixed(given, ":conversion")
        events.append(touch)
    if cell("converts"):
        events += _sales(row, given, ids, alike)
    elif cell("refunds"):
        time = cell("converted_at") or row["time"]
        refund = Event(
            "", row[KEY], "refund", time, value=cell("value"), order_id=cell("order_id"), ids=ids
        )
        # An earlier export may have stored the order itself under the row's id.
        given = _suffixed(given, ":refund") if given and cell("is_void") else given
        refund.id = given or _numbered(refund, row, alike)
        events.append(refund)
    elif goal := cell("goal"):
        time = cell("converted_at") or row["time"]
        reached = Event("", row[KEY], "conversion", time, value=cell("value"), goal=goal, ids=ids)
        reached.id = given or _numbered(reached, {}, alike)
        events.append(reached)
    elif cell("links"):
        link = Event("", row[KEY], "identify", row["time"], ids=ids)
        link.id = given or link.generated_id(sorted(ids.items()))
        events.append(link)
    return events


def _sales(
    row: dict[str, Any], given: str | None, ids: dict[str, str], alike: Counter[str]
) -> Iterator[Event]:
    is_later = row.get("converted_at") is not None
    time = row["converted_at" if is_later else "time"]
    value, order_id = row.get("value"), row.get("order_id")
    sales = 1 if order_id or is_later else int(row.get("sales") or 1)
    for number in range(sales):
        sale = Event(
            "",
            row[KEY],
            "conversion",
            time,
            value=value and value / sales,
            order_id=order_id,
            ids=ids,
        )
        if is_later and row.get("touches"):
            # Each touch before the sale may tell of it.
            sale.id = _as_written(sale, row).generated_id()
            if alike[sale.id]:
                return
            alike[sale.id] += 1
        else:
            own = _suffixed(given, f":{number}") if given and number else given
            sale.id = own or _numbered(sale, row, alike)
            sale.time += 0 if is_later else row.get("day_later_by") or 0
        yield sale


def _numbered(event: Event, row: dict[str, Any], alike: Counter[str]) -> str:
    """Rows that differ only in their details are numbered, so that a file which is exported or
    mapped again replaces its events."""
    if "written" in row:
        event = _as_written(event, row)
    first = event.generated_id(event.goal)
    alike[first] = number = alike.get(first, 0) + 1
    if number == 1:
        return first
    return event.generated_id((event.goal, number) if event.goal else number)


def _as_written(event: Event, row: dict[str, Any]) -> Event:
    if (written := row.get("written")) is None:
        return event
    fields = ("channel", "source", "medium") if event.type == "touch" else ("order_id",)
    return replace(event, **{name: written[name] for name in fields})


def _suffixed(event_id: str, suffix: str) -> str:
    return event_id[: limits.TEXT_LENGTH - len(suffix)] + suffix
