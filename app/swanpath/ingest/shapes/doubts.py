"""Signs that a log of events does not mean what it seems to."""

from dataclasses import dataclass

import polars as pl

from swanpath.domain.errors import InvalidInput
from swanpath.ingest.channels import ChannelOf, unmatched
from swanpath.ingest.columns import names
from swanpath.ingest.columns.layout import Layout
from swanpath.ingest.columns.mapping import Mapping
from swanpath.ingest.findings import Findings
from swanpath.ingest.grouping import KEY


@dataclass
class Doubts:
    layout: Layout
    mapping: Mapping
    findings: Findings
    channel_of: ChannelOf
    _always_converting: str | None = None
    _some_rows_convert: bool = False
    _all_touches_are_orders: bool = True
    _touches: int = 0

    def observe(self, rows: pl.DataFrame) -> None:
        touches = rows.filter("touches")
        self._observe_outcomes(touches)
        if not self.layout.from_web_tracker:
            self.findings.tally(
                "Rows with a value that are no conversion, so that their value was left out",
                len(rows.filter(~pl.col("converts"), pl.col("value") > 0)),
            )
        origins = touches.unique([KEY, "time", "channel", "source", "medium"])
        self.findings.tally(
            "Touches at the same time as one of another channel, so that their order is arbitrary",
            len(origins) - origins.n_unique([KEY, "time"]),
        )
        pairs = touches.filter(pl.col("channel").is_null()).group_by("source", "medium").len()
        self.findings.name(
            "Sources and media that no channel rule fits, each of which is a channel of its own",
            (
                (channel, count)
                for source, medium, count in pairs.iter_rows()
                if (channel := self.channel_of(source, medium)) == unmatched(source, medium)
            ),
        )

    def conclude(self) -> None:
        """Once the whole file has been observed."""
        if self._always_converting and not self._some_rows_convert and not self.mapping.shape:
            user = self.layout.header[self.layout.columns["user_id"]]
            raise InvalidInput(
                f"Every row of {self._always_converting!r} says that it converted, and no user has "
                "rows of both kinds. If the rows repeat one outcome, send the mapping "
                f'{{"columns": {{"journey_id": "{user}"}}}}. If each is a conversion of its own, '
                'send {"shape": "events"}.'
            )
        if self._touches and self._all_touches_are_orders:
            self.findings.warn(
                "Every touch here is also an order. If the file's channel or source says where the "
                "sale was made, and not which ad led to it, map that role to null."
            )
        source = self.layout.columns.get("source")
        if (
            source is not None
            and names.plain(self.layout.header[source]) == names.FIRST_VISIT_SOURCE
        ):
            self.findings.warn(
                "In GA4, traffic_source is that of a user's first visit, so all of a user's "
                "touches get one channel. Export collected_traffic_source too."
            )

    def _observe_outcomes(self, touches: pl.DataFrame) -> None:
        on_the_spot = (
            pl.col("converts") & pl.col("converted_at").is_null() & pl.col("order_id").is_null()
        )
        users = touches.group_by(KEY).agg(
            repeats=on_the_spot.all()
            & (pl.len() > 1)
            & (pl.col("value").replace(0, None).drop_nulls().n_unique() <= 1),
            mixed=pl.col("converts").any() & ~pl.col("converts").all(),
        )
        self._some_rows_convert |= users["mixed"].any()
        self.findings.tally(
            "Users whose every row was read as a conversion of its own (if the rows repeat one "
            "outcome, map `journey_id` to the user's column)",
            int(users["repeats"].sum()),
        )
        self._all_touches_are_orders &= (
            touches["order_id"].null_count() == 0 and touches["converts"].all()
        )
        self._touches += len(touches)
        if self._always_converting is None and users["repeats"].any():
            self._always_converting = min(users.filter("repeats")[KEY])
