"""The raw Criteo Attribution log: a row for each impression, with the conversion that followed.

As in section 3.2 of the thesis, a user's impressions are cut at each of that user's conversions.
"""

import polars as pl

from swanpath.domain import limits
from swanpath.ingest.cells.reader import Cells
from swanpath.ingest.files.table import LINE
from swanpath.ingest.grouping import KEY
from swanpath.ingest.shapes.base import FINGERPRINT
from swanpath.ingest.shapes.happenings import happenings
from swanpath.ingest.shapes.touches import TOO_MANY_TOUCHES, Touches


class CriteoLog(Touches):
    def rows(self, cells: Cells) -> pl.DataFrame:
        what, user_id = happenings(cells, self.mapping, self.findings), cells.identifier("user_id")
        cells.require(user_id, "user_id")
        cells.require(what.time, "time")
        cells.require(what.channel, "channel")
        cells.require(what.converted_at, "converted_at", where=what.converts)
        return cells.good(
            self.findings,
            **{KEY: user_id, FINGERPRINT: self.fingerprints(cells)},
            time=what.time,
            touch=self.packed_touches(cells, what.channel, what.time),
            converted_at=what.converted_at,
            order_id=what.order_id,
            value=what.value,
            **self.feature_cells(cells, "context"),
        )

    def assemble(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = self.without_repeats(rows)
        order = pl.col("order_id").fill_null(pl.col("converted_at").cast(pl.String))
        sales = (
            rows.drop_nulls("converted_at")
            .group_by(KEY, order)
            .agg(pl.col("converted_at", LINE).min(), pl.col("value").max())
            .with_columns(time="converted_at")
        )
        is_sale = pl.col("converted_at").is_not_null()
        starts = pl.col(KEY).ne_missing(pl.col(KEY).shift()) | is_sale.shift(fill_value=False)
        journeys = (
            pl.concat([rows.drop("converted_at", "order_id", "value"), sales], how="diagonal")
            .sort(KEY, "time", is_sale, LINE)
            .with_columns(number=starts.cum_sum().set_sorted())
            .group_by("number", maintain_order=True)
            .agg(
                pl.col("touch").str.join("\n"),
                pl.col("converted_at", "order_id", "value").last(),
                pl.col(LINE).min(),
                *self.first_context(),
                user_id=pl.col(KEY).first(),
                first_at=pl.col("time").first(),
                last_touch_at=pl.when(~is_sale).then("time").max(),
                length=pl.col("touch").count(),
            )
        )
        start = pl.col("first_at").cast(pl.String).str.strip_suffix(".0")
        name = pl.when(pl.col("length") > 0).then(start).otherwise("order " + pl.col("order_id"))
        journeys = journeys.with_columns(
            id=pl.format("{}:{}", "user_id", name).str.tail(limits.TEXT_LENGTH),
            converted=is_sale,
            count=1.0,
            rows="length",
            eligible_touches="length",
        )
        return self.packed(self.without_faulty(journeys, TOO_MANY_TOUCHES))
