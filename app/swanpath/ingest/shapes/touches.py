"""A row for each touch, with the id of its journey. Without that column, each row is a journey."""

import polars as pl

from swanpath.domain import limits
from swanpath.ingest.cells.reader import Cells, blanked
from swanpath.ingest.files.table import LINE
from swanpath.ingest.grouping import KEY
from swanpath.ingest.packing import JOURNEY_COLUMNS, TouchFields, body_of_lines, touch_lines
from swanpath.ingest.shapes.base import FINGERPRINT, FileShape, column_of
from swanpath.ingest.shapes.happenings import Happenings, happenings

TOO_MANY_TOUCHES = {
    f"it has more than {limits.TOUCHES_PER_JOURNEY:,} touches": pl.col("length")
    > limits.TOUCHES_PER_JOURNEY
}
_FAULTS = TOO_MANY_TOUCHES | {
    "only some of its touches have a time": pl.col("timed").is_between(1, pl.col("length"), "left"),
    "it converts before its first touch; check the time zones": pl.col("converted_at")
    < pl.col("first_touch_at"),
    "its rows give different values; give one, or the same on each row": pl.col("values") > 1,
    "it converts twice; to read events, map `journey_id` to null": pl.col("sales") > 1,
    "its rows give different counts": pl.col("counts") > 1,
}


class Touches(FileShape):
    @property
    def touch_fields(self) -> TouchFields:
        fields: TouchFields = {
            "channel": "category",
            "time": "number",
            "campaign": "category",
            "cost": "number",
        }
        return fields | {
            one.qualified: self.kinds[one.qualified] for one in self.features("features")
        }

    def rows(self, cells: Cells) -> pl.DataFrame:
        what = happenings(cells, self.mapping, self.findings)
        user_id, channel = cells.identifier("user_id"), self.channels(what)
        if cells.has("journey_id"):
            key = cells.identifier("journey_id")
            cells.require(key, "journey_id")
        else:
            parts = (user_id, cells.raw("time"), channel)
            key = pl.select(pl.concat_str(parts, separator=":", ignore_nulls=True)).to_series()
            key = key.str.head(limits.TEXT_LENGTH - 10)
        return cells.good(
            self.findings,
            **{KEY: key, FINGERPRINT: self.fingerprints(cells)},
            user_id=user_id,
            position=cells.number("position"),
            time=blanked(what.time, ~what.touches),
            touch=blanked(self.packed_touches(cells, channel, what.time), ~what.touches),
            converts=what.converts,
            converted_at=what.converted_at.fill_null(blanked(what.time, what.touches)),
            value=what.value,
            count=counts(cells),
            **self.feature_cells(cells, "context"),
        )

    def assemble(self, rows: pl.DataFrame) -> pl.DataFrame:
        if "journey_id" in self.layout.columns:
            # Without times, a repeated row is the same channel again.
            rows = self.without_repeats(rows, among=pl.col("time").is_not_null())
        else:
            number = pl.int_range(1, pl.len() + 1).over(KEY, order_by=FINGERPRINT)
            rows = rows.with_columns(pl.format("{}:{}", KEY, number).alias(KEY))
        is_touch, value = pl.col("touch").is_not_null(), pl.col("value")
        is_late = pl.col("time") > pl.col("converted_at").min().over(KEY)
        journeys = (
            rows.sort(KEY, "time", "position", LINE, nulls_last=True)
            .with_columns(eligible=is_touch & ~is_late.fill_null(False))
            .group_by(pl.col(KEY).alias("id"), maintain_order=True)
            .agg(
                pl.col("user_id", "count").drop_nulls().first(),
                pl.col(LINE, "converted_at").min(),
                pl.col("touch").str.join("\n"),
                value.max(),
                *self.first_context(),
                converted=pl.col("converts").any(),
                eligible_touches=pl.col("eligible").sum(),
                first_touch_at=pl.col("time").min(),
                last_touch_at=pl.col("time").max(),
                rows=pl.len(),
                length=pl.col("touch").count(),
                timed=pl.col("time").count(),
                values=value.filter(value > 0).n_unique(),
                sales=pl.col("converted_at").drop_nulls().n_unique(),
                counts=pl.col("count").drop_nulls().n_unique(),
            )
        )
        return self.packed(self.without_faulty(journeys, _FAULTS))

    def channels(self, what: Happenings) -> pl.Series:
        if not what.channel.has_nulls():
            return what.channel
        origins = zip(what.channel, what.source, what.medium, strict=True)
        return pl.Series([c or self.channel_of(s, m) for c, s, m in origins], dtype=pl.String)

    def packed_touches(self, cells: Cells, channel: pl.Series, time: pl.Series) -> pl.Series:
        campaign, cost = cells.text("campaign"), cells.amount("cost")
        columns = [channel, time, campaign, cost, *self.feature_cells(cells, "features").values()]
        return touch_lines(pl.DataFrame(dict(zip(self.touch_fields, columns, strict=True))))

    def first_context(self) -> list[pl.Expr]:
        return [pl.col(column_of(one)).drop_nulls().first() for one in self.features("context")]

    def packed(self, journeys: pl.DataFrame) -> pl.DataFrame:
        body = body_of_lines(self.struct_of("context"), pl.col("touch"))
        journeys = journeys.with_columns(pl.col("count").fill_null(1), body=body, lookback=None)
        return journeys.select(JOURNEY_COLUMNS.names()).cast(JOURNEY_COLUMNS)


def counts(cells: Cells) -> pl.Series:
    count = cells.number("count")
    within = count.is_between(limits.MIN_COUNT, limits.MAX_COUNT)
    cells.refuse(
        ~within, "count", f"it must lie between {limits.MIN_COUNT:g} and {limits.MAX_COUNT:g}"
    )
    return count
