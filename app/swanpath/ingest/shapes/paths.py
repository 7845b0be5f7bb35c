"""A path table: a row for each sequence of channels, with how many converted and how many not."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic_core import from_json, to_json

from swanpath.domain import limits
from swanpath.domain.journey import Journey, Touch
from swanpath.ingest.cells import Cells, blanked
from swanpath.ingest.files.table import LINE
from swanpath.ingest.grouping import KEY
from swanpath.ingest.packing import pack_journeys
from swanpath.ingest.parsing import parse_path
from swanpath.ingest.shapes.base import FileShape, column_of
from swanpath.schemas.values import without_nulls

_OUT_OF_RANGE = f"it must be 0, or lie between {limits.MIN_COUNT:g} and {limits.MAX_COUNT:g}"


@dataclass
class Paths(FileShape):
    most_rows_per_key = None

    _has_steps: bool = False
    _suspect: str | None = None

    def rows(self, cells: Cells) -> pl.DataFrame:
        cells.require(cells.raw("path"), "path")
        path = cells.parsed("path", cells.raw("path"), self._canonical, pl.String)
        converted_at, journey_id = cells.time("converted_at"), cells.identifier("journey_id")
        won, lost = _counts(cells, converted_at)
        date = converted_at.fill_null(cells.time("date"))
        value = self.converter.values(cells, cells.amount("value"), date)
        return cells.good(
            self.diagnostics,
            **{KEY: journey_id.fill_null(path)},
            id=journey_id,
            path=path,
            user_id=cells.identifier("user_id"),
            date=date,
            won=won,
            lost=lost,
            value=value,
            **self.feature_cells(cells),
        )

    def assemble(self, rows: pl.DataFrame) -> pl.DataFrame:
        context, value = self.struct_of("context"), pl.col("value")
        alike = [KEY, "id", "path", "user_id", "date", *map(column_of, self.features())]
        paths = (
            rows.sort(KEY, LINE)
            .group_by(alike, maintain_order=True)
            .agg(
                pl.col("won", "lost").sum(),
                pl.col(LINE).min(),
                rows=pl.len(),
                valued=value.filter(pl.col("won") > 0).count(),
                earned=value.filter(pl.col("won") > 0).sum(),
                stray=value.filter(pl.col("won") == 0).sum(),
            )
            .with_columns(context=pl.lit(None) if context is None else context)
        )
        has_id = pl.col("id").is_not_null()
        paths = self.without_faulty(
            paths, {"an earlier row has this id": has_id & ~pl.col(KEY).is_first_distinct()}
        )
        self.diagnostics.tally(
            "Paths with a value but no conversion, whose value no report counts",
            len(paths.filter(pl.col("stray") > 0)),
        )
        return (
            pl.concat(
                pack_journeys(one for row in some.iter_rows(named=True) for one in _journeys(row))
                for some in paths.iter_slices(20_000)
            )
            if len(paths)
            else pack_journeys([])
        )

    def finish(self) -> None:
        if self._suspect and not self._has_steps and not self.mapping.path_separator:
            self.diagnostics.warn(
                f"No path has more than one channel. If {self._suspect[:60]!r} is several, "
                "set `path_separator`."
            )

    def _canonical(self, text: str) -> str:
        channels = parse_path(text, self.mapping.path_separator)
        self._has_steps |= len(channels) > 1
        if self._suspect is None and any(mark in text for mark in ",;|"):
            self._suspect = text
        return to_json(channels).decode()


def _counts(cells: Cells, converted_at: pl.Series) -> tuple[pl.Series, pl.Series]:
    """How many of each row's journeys converted, and how many did not."""
    total, nulls = cells.amount("count"), cells.amount("nulls")
    if cells.has("conversions"):
        won = cells.amount("conversions").fill_null(0)
        cells.refuse(won > total, "conversions", "it is more than the number of journeys")
        lost = nulls.fill_null(blanked(total - won, (total - won).abs() < limits.MIN_COUNT))
    elif cells.has("nulls"):
        won, lost = cells.amount("converted").fill_null(0), nulls
    else:
        converted = cells.flag("converted").fill_null(converted_at.is_not_null()).cast(pl.Float64)
        won, lost = total.fill_null(1) * converted, total.fill_null(1) * (1 - converted)
    lost = lost.fill_null(0)
    for count, role in ((won, "conversions"), (lost, "nulls")):
        in_range = (count == 0) | count.is_between(limits.MIN_COUNT, limits.MAX_COUNT)
        cells.refuse(~in_range, role, _OUT_OF_RANGE)  # type: ignore[arg-type]
    return won, lost


def _journeys(row: dict[str, Any]) -> Iterator[Journey]:
    touches = [Touch(channel) for channel in from_json(row["path"])]
    context = without_nulls(row["context"])
    identity = ascii((row["path"], row["user_id"], row["date"], sorted(context.items())))
    name = row["id"] or "p-" + hashlib.blake2b(identity.encode(), digest_size=10).hexdigest()
    stands_alone = row["id"] and not (row["won"] and row["lost"])
    won_id, lost_id = (name, name) if stands_alone else (f"{name}:won", f"{name}:lost")
    if won := row["won"]:
        value = row["earned"] / won if row["valued"] else None
        yield Journey(touches, won_id, row["user_id"], context, True, row["date"], value, won)
    if lost := row["lost"]:
        value = row["stray"] / lost or None
        yield Journey(touches, lost_id, row["user_id"], context, value=value, count=lost)
