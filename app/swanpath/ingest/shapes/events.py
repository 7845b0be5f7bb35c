"""A log with a row for each event of each user."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import polars as pl

from swanpath.domain import limits
from swanpath.domain.event import VISIT_SECONDS, Event
from swanpath.ingest.cells.reader import Cells
from swanpath.ingest.files.table import LINE
from swanpath.ingest.grouping import KEY
from swanpath.ingest.journeys import without_nulls
from swanpath.ingest.packing import pack_events
from swanpath.ingest.shapes.base import FINGERPRINT, FileShape
from swanpath.ingest.shapes.doubts import Doubts
from swanpath.ingest.shapes.happenings import happenings

_OF_THE_SALE = ":conversion"
_ROWS_AT_ONCE = 20_000


class Events(FileShape):
    @cached_property
    def _doubts(self) -> Doubts:
        return Doubts(self.layout, self.mapping, self.findings, self.channel_of)

    def rows(self, cells: Cells) -> pl.DataFrame:
        what = happenings(cells, self.mapping, self.findings)
        user_id = cells.identifier("user_id")
        cells.require(user_id, "user_id")
        cells.require(what.time, "time", where=what.touches | what.converted_at.is_null())
        cells.refuse(
            what.touches & (what.converted_at < what.time), "converted_at", "it is before the touch"
        )
        return cells.good(
            self.findings,
            **{KEY: user_id, FINGERPRINT: self.fingerprints(cells)},
            **vars(what),
            id=cells.identifier("event_id"),
            campaign=cells.text("campaign"),
            cost=cells.amount("cost"),
            **self.feature_cells(cells),
        )

    def assemble(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = self.without_repeats(rows).sort(KEY, "time", FINGERPRINT)
        rows = self._one_sale_an_order(self._one_touch_a_visit(rows))
        self._doubts.observe(rows)
        nothing = pl.lit(None)
        rows = rows.with_columns(
            features=nothing if (features := self.struct_of("features")) is None else features,
            context=nothing if (context := self.struct_of("context")) is None else context,
        )
        # Of rows with the same id the last one holds, so those must be stored in the file's order.
        if rows["id"].null_count() < len(rows):
            rows = rows.sort(KEY, LINE)
        alike: Counter[str] = Counter()
        return pl.concat(
            pack_events(e for row in some.iter_rows(named=True) for e in _events(row, alike))
            for some in rows.iter_slices(_ROWS_AT_ONCE)
        )

    def finish(self) -> None:
        self._doubts.conclude()

    def _one_touch_a_visit(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A visit's pages are one touch for each origin, and one direct touch if it has none."""
        if not rows["is_page"].any():
            return rows.with_columns(visit_ends=None)
        is_new = pl.col(KEY).ne_missing(pl.col(KEY).shift()) | (
            pl.col("time").diff() > VISIT_SECONDS
        )
        origin = pl.struct("visit", "channel", "source", "medium", "campaign")
        tagged = pl.any_horizontal(pl.col("channel", "source", "medium").is_not_null())
        pages = rows.filter("is_page").with_columns(visit=is_new.cum_sum())
        pages = pages.with_columns(visit_ends=pl.col("time").max().over("visit"))
        kept = pages.filter(origin.is_first_distinct() & (tagged | ~tagged.any().over("visit")))
        self.findings.tally(
            "Pages that continue a visit, and so are no new touch", len(pages) - len(kept)
        )
        rows = rows.join(
            kept.select(LINE, "visit_ends"), on=LINE, how="left", maintain_order="left"
        )
        is_kept = pl.col("visit_ends").is_not_null()
        return rows.with_columns(touches=pl.col("touches") & (~pl.col("is_page") | is_kept))

    def _one_sale_an_order(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Where touches name the order that they led to, it follows the last of them."""
        led_to = pl.col("touches") & pl.col("order_id").is_not_null() & pl.col("converts")
        led_to &= pl.col("converted_at").is_null()
        earlier = led_to & (pl.col("time") < pl.col("time").max().over(KEY, "order_id"))
        self.findings.tally(
            "Touches that name the order of a later row, which alone was read as the conversion",
            rows.select(earlier.sum()).item(),
        )
        # Of the rows that tell of one sale, any may have its value.
        told = led_to | pl.col("touches") & pl.col("converted_at").is_not_null()
        value = pl.col("value").max().over(KEY, "order_id", "converted_at")
        return rows.with_columns(
            converts=pl.col("converts") & ~earlier,
            value=pl.when(earlier).then(None).when(told).then(value).otherwise("value"),
        )


def _events(row: dict[str, Any], alike: Counter[str]) -> Iterator[Event]:
    """Rows that differ only in their details are numbered, so that a file which is exported or
    mapped again replaces its events."""

    def numbered(event: Event) -> str:
        first = event.generated_id()
        alike[first] += 1
        return first if alike[first] == 1 else event.generated_id(alike[first])

    given = row["id"]
    if row["touches"]:
        touch = Event(
            *("", row[KEY], "touch", row["time"], row["channel"], row["source"], row["medium"]),
            *(row["campaign"], row["cost"]),
            features=without_nulls(row["features"]),
            context=without_nulls(row["context"]),
            visit_ends=row["visit_ends"],
        )
        touch.id = given or numbered(touch)
        given = given and given[: limits.TEXT_LENGTH - len(_OF_THE_SALE)] + _OF_THE_SALE
        yield touch
    if row["converts"]:
        is_later = row["converted_at"] is not None
        time = row["converted_at"] if is_later else row["time"]
        sale = Event("", row[KEY], "conversion", time, value=row["value"], order_id=row["order_id"])
        if not (is_later and row["touches"]):
            sale.id = given or numbered(sale)
            yield sale
            return
        # Each touch before the sale may tell of it.
        sale.id = sale.generated_id()
        if not alike[sale.id]:
            alike[sale.id] += 1
            yield sale
