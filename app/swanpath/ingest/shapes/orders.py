"""One sale for each order: from its lines, less what was taken back, and apart by store."""

from functools import cached_property

import polars as pl

from swanpath.domain import limits
from swanpath.domain.event import PLACEHOLDERS
from swanpath.ingest import column_names
from swanpath.ingest.cells import Cells, blanked
from swanpath.ingest.columns import Layout
from swanpath.ingest.diagnostics import Diagnostics
from swanpath.ingest.files.table import LINE, Table
from swanpath.ingest.frames import KEY
from swanpath.ingest.shapes.base import AMOUNTS, ORDER_COLUMNS
from swanpath.ingest.shapes.log_rows import LogRows
from swanpath.schemas.imports import Mapping

_VOID = ["voided", "void", "refunded", "fully refunded", "cancelled", "canceled"]
_VALUE, _CONVERTS, _ORDER = pl.col("value"), pl.col("converts"), pl.col("order_id")


class Orders:
    def __init__(
        self, table: Table, layout: Layout, mapping: Mapping, diagnostics: Diagnostics
    ) -> None:
        self._table, self._layout, self._diagnostics = table, layout, diagnostics
        self._is_store_mapped = "store" in mapping.columns
        self._of_last_chunk = pl.Series(dtype=pl.String)

    def pass_over_further_lines(self, cells: Cells) -> None:
        """Shopify tells of an order on its first line. The others add only their items."""
        if self._layout.plain("order_id") != "name" or not cells.has("value"):
            return
        order_id, has_total = cells.raw("order_id"), cells.raw("value").is_not_null()
        told = order_id.filter(has_total)
        cells.pass_over(
            ~has_total & order_id.is_in(pl.concat([told, self._of_last_chunk]).implode())
        )
        self._of_last_chunk = told

    def ids(self, cells: Cells, order_id: pl.Series) -> pl.Series:
        """With the store in front, where stores share an id or the mapping names their column."""
        if not cells.has("store"):
            return order_id
        qualified = (cells.label("store") + "/" + order_id).str.tail(limits.TEXT_LENGTH)
        if not self._is_store_mapped:
            qualified = blanked(qualified, ~order_id.is_in(self._shared_ids.implode()))
        return qualified.fill_null(order_id)

    def columns(self, cells: Cells, log: LogRows) -> dict[str, pl.Series]:
        """The value less any part that was refunded, and what `assemble` needs."""
        columns = {"value": log.value}
        if cells.has("item"):
            columns["item"] = cells.raw("item")
        if cells.has("status", "cancelled_at", "refunded"):
            status = cells.raw("status").str.to_lowercase()
            is_void = status.is_in(_VOID).fill_null(False) | cells.is_set("cancelled_at")
            # As a share, since the value may have been converted.
            share = cells.number("refunded").abs() / cells.number("value")
            share = blanked(share, ~(log.converts & (log.value > 0).fill_null(False)))
            is_void |= (share >= 1).fill_null(False)
            columns["is_void"] = is_void & log.converts & ~(log.value < 0).fill_null(False)
            columns["refunded"] = (log.value * share).round(9)
        return columns

    def assemble(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` are in the order of user and time."""
        if "item" in rows:
            rows = self._with_lines_added(rows)
        if "is_void" in rows:
            rows = self._without_what_was_taken_back(rows)
        self._diagnostics.tally(
            "Refunds with no amount, which take back their whole order",
            rows.select((pl.col("refunds") & _VALUE.is_null() & ~_CONVERTS).sum()).item(),
        )
        is_void = pl.col("is_void").fill_null(False) if "is_void" in rows else pl.lit(False)
        is_negative = _CONVERTS & (_VALUE < 0).fill_null(False)
        rows = rows.with_columns(
            # A refund's amounts are written with the sign of its value.
            AMOUNTS * pl.when(_VALUE < 0).then(-1).otherwise(1),
            # With no id, a refund would take back another order of the buyer's.
            refunds=pl.col("refunds") | is_negative | (is_void & _ORDER.is_not_null()),
            converts=_CONVERTS & ~is_negative & ~is_void,
            value=pl.when(~is_void).then(_VALUE.abs()),
        )
        return self._one_sale_after_its_touches(rows)

    @cached_property
    def _shared_ids(self) -> pl.Series:
        """Those that different people have in different stores."""
        columns = self._layout.columns
        order, store, user = (
            pl.col(str(columns[r])).alias(r) for r in ("order_id", "store", "user_id")
        )
        seen = pl.concat(
            chunk.cells.select(order, store, user).drop_nulls(["order_id", "store"]).unique()
            for chunk in self._table.chunks()
        )
        counts = seen.group_by("order_id").agg(pl.col("store", "user_id").n_unique())
        shared = counts.filter(pl.col("store") > 1, pl.col("user_id") > 1)["order_id"]
        shared = shared.filter(~shared.str.to_lowercase().is_in(sorted(PLACEHOLDERS)))
        name = self._layout.header[columns["store"]][:100]
        self._diagnostics.tally(
            f"Order ids that different people have under different values of {name!r}, and that "
            "count once for each",
            len(shared),
        )
        return shared

    def _with_lines_added(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A discount is a line of its order. A negative line that comes later is a refund."""
        lines = rows.filter(_CONVERTS, _ORDER.is_not_null(), pl.col("item").is_not_null())
        is_later = pl.col("time") > pl.col("time").min().over(KEY, "order_id")
        lines = lines.remove((_VALUE < 0) & is_later)
        is_distinct = pl.struct("item", "value").is_first_distinct()
        orders = (
            lines.group_by(KEY, "order_id")
            .agg(
                pl.when(AMOUNTS.count() > 0)
                .then(AMOUNTS.filter(is_distinct).sum().round(9))
                .name.prefix("all "),
                AMOUNTS.drop_nulls().first().name.prefix("first "),
                lines=pl.col(LINE),
                items=pl.col("item").n_unique(),
                is_even=(_VALUE.count() > 1) & (_VALUE.drop_nulls().n_unique() == 1),
                total=pl.when(_VALUE.count() > 0).then(_VALUE.filter(is_distinct).sum().round(9)),
                largest=_VALUE.max(),
                moments=pl.col("time").filter("touches").n_unique(),
            )
            # Touches at several times led to the order, and are not its lines.
            .filter(pl.col("items") > 1, pl.col("moments") <= 1)
        )
        if orders.is_empty():
            return rows
        is_whole = column_names.OF_A_WHOLE_ORDER.match(self._layout.plain("value")) is not None
        self._diagnostics.tally(
            "Orders whose items all have the same value, which "
            + (
                "was taken for the order's total"
                if is_whole
                else "was added up (if it is the order's total, map `item` to null)"
            ),
            int(orders["is_even"].sum()),
        )
        amounts, is_repeated = rows.select(AMOUNTS).columns, pl.col("is_even") & is_whole
        totals = orders.select(
            *(
                pl.when(is_repeated)
                .then(f"first {name}")
                .otherwise(f"all {name}")
                .alias(f"all {name}")
                for name in amounts
            ),
            pl.col("lines").alias(LINE),
            head=pl.col("lines").list.first(),
            total=pl.when(is_repeated).then("largest").otherwise("total"),
        ).explode(LINE)
        rows = rows.join(totals, on=LINE, how="left", maintain_order="left")
        is_head = (pl.col("head") == pl.col(LINE)).fill_null(False)
        stays = is_head | pl.col("head").is_null()
        # A further line that repeats the order's origin is no further touch.
        origin = pl.struct(KEY, "order_id", "time", "channel", "source", "medium")
        return rows.with_columns(
            *(pl.when(is_head).then(f"all {name}").otherwise(name).alias(name) for name in amounts),
            value=pl.when(is_head).then("total").when(stays).then("value"),
            converts=_CONVERTS & stays,
            touches=pl.col("touches") & (stays | origin.is_first_distinct()),
        ).drop("head", "total", *(f"all {name}" for name in amounts))

    def _without_what_was_taken_back(self, rows: pl.DataFrame) -> pl.DataFrame:
        is_void = pl.col("is_void") & _CONVERTS
        self._diagnostics.tally(
            "Orders that were voided, cancelled or refunded in full, and were left out",
            rows.select(is_void.sum()).item(),
        )
        net = (_VALUE - pl.col("refunded").fill_null(0)).round(9)
        kept = pl.when(pl.col("refunded") > 0).then(net / _VALUE).otherwise(1)
        return rows.with_columns(
            (AMOUNTS * kept).round(9),
            is_void=is_void,
            value=pl.when(pl.col("refunded") > 0).then(net).otherwise(_VALUE),
        )

    def _one_sale_after_its_touches(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows with one sale after the last of the touches that name its order."""
        led_to = pl.col("touches") & _ORDER.is_not_null() & _CONVERTS
        led_to &= pl.col("converted_at").is_null()
        last = pl.when(~pl.col("refunds") & (pl.col("touches") | _CONVERTS)).then("time").max()
        # Of the rows that tell of one sale, any may have its value.
        told = led_to | pl.col("touches") & pl.col("converted_at").is_not_null() & _CONVERTS
        if not rows.select(told.any()).item():
            return rows
        earlier = led_to & (pl.col("time") < last.over(KEY, "order_id"))
        self._diagnostics.tally(
            "Touches that name the order of a later row, which alone was read as the conversion",
            rows.select(earlier.sum()).item(),
        )
        value = pl.when(~pl.col("refunds")).then(_VALUE).max().over(KEY, "order_id", "converted_at")
        first = ORDER_COLUMNS.drop_nulls().first().over(KEY, "order_id", "converted_at")
        return rows.with_columns(
            ORDER_COLUMNS.fill_null(pl.when(told).then(first)),
            converts=_CONVERTS & ~earlier,
            value=pl.when(earlier).then(None).when(told).then(value).otherwise("value"),
        )
