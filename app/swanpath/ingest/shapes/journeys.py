"""A row for each whole journey, as POST /journeys takes it."""

import hashlib
from typing import Any

import polars as pl
from pydantic import ValidationError
from pydantic_core import from_json

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import FeatureKind, Journey, kind_of
from swanpath.ingest.cells import Cells
from swanpath.ingest.files.table import LINE
from swanpath.ingest.frames import KEY, as_json, frame_of_journeys
from swanpath.ingest.shapes.base import FINGERPRINT, FileShape
from swanpath.ingest.shapes.log_rows import read_order_details
from swanpath.ingest.shapes.touches import counts
from swanpath.schemas.imports import Rejection
from swanpath.schemas.journeys import JourneyIn
from swanpath.schemas.values import explain, without_nulls


class WholeJourneys(FileShape):
    most_rows_per_key = None

    def rows(self, cells: Cells) -> pl.DataFrame:
        cells.require(cells.raw("touchpoints"), "touchpoints")
        context = self.context()
        converted_at = cells.time("converted_at")
        rows = cells.good(
            id=cells.text("journey_id"),
            user_id=cells.text("user_id"),
            touchpoints=cells.raw("touchpoints"),
            context=cells.raw("context"),
            converted=cells.flag("converted"),
            converted_at=converted_at,
            value=self.converter.values(cells, cells.amount("value"), converted_at).amounts,
            count=counts(cells).fill_null(1),
            order_id=cells.remark("order_id"),
            **read_order_details(cells, self.converter, converted_at, cells.is_good),
            **self.feature_cells(cells),
        ).with_columns(more_context=pl.lit(None) if context is None else context)

        journeys, lines, rejected = [], [], []
        for row in rows.iter_rows(named=True):
            try:
                journeys.append(self._journey(row))
            except ValueError as error:
                rejected.append(Rejection(row[LINE], _reason(error)))
            else:
                lines.append(row[LINE])
        self.diagnostics.reject(rejected, len(rejected))
        contents = pl.Series(FINGERPRINT, list(map(_digest, journeys)), pl.String)
        return frame_of_journeys(journeys).with_columns(
            contents,
            pl.Series(LINE, lines, pl.Int64),
            pl.col("id").fill_null("j-" + contents).alias(KEY),
        )

    def assemble(self, rows: pl.DataFrame) -> pl.DataFrame:
        has_id = pl.col("id").is_not_null()
        # Journeys that are alike and have no id are different people.
        number = pl.int_range(1, pl.len() + 1).over(KEY)
        journeys = self.without_repeats(rows, among=has_id).sort(KEY, LINE)
        journeys = journeys.with_columns(
            pl.col("id").fill_null(pl.format("{}:{}", KEY, number)), rows=1
        )
        faults = {"an earlier row has this id": ~pl.col("id").is_first_distinct()}
        return self.without_faulty(journeys, faults).drop(KEY, FINGERPRINT, LINE, "rows")

    def _journey(self, row: dict[str, Any]) -> Journey:
        given = {name: row.get(name) for name in JourneyIn.model_fields}
        given["amounts"] = {name: row[f"amounts.{name}"] for name in self.layout.amounts}
        for name in ("touchpoints", "context"):
            try:
                given[name] = row[name] and from_json(row[name])
            except ValueError:
                raise ValueError(f"{name}: it is not valid JSON") from None
        journey = JourneyIn.model_validate(given).to_journey()
        journey.context |= without_nulls(row["more_context"])
        kinds: dict[str, FeatureKind] = {}
        for _, name, value in journey.feature_values():
            kind = kinds.setdefault(name, self.kinds.get(name, kind_of(value)))
            if kind != kind_of(value):
                raise ValueError(f"{name}: it is a {kind_of(value)} here and a {kind} earlier")
        self.kinds |= kinds
        if len(self.kinds) > limits.FEATURES_PER_DATASET:
            raise InvalidInput(
                f"a dataset can have {limits.FEATURES_PER_DATASET} different features",
                field=f"line {row[LINE]}",
            )
        return journey


def _digest(one: Journey) -> str:
    """Stored ids depend on this, so the order's id and details have no part in it."""
    outcome = (one.converted, one.converted_at, one.value, one.count)
    touches = (as_json(one), one.touches[-1].time if one.touches else None)
    fields = (one.id, one.user_id, *outcome, None, *touches, len(one.eligible_touches()))
    return hashlib.blake2b(ascii(fields).encode(), digest_size=10).hexdigest()


def _reason(error: ValueError) -> str:
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        return "{}: {}".format(*explain(fault["loc"], fault))
    return str(error)
