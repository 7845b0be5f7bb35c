"""Reads one file, from its bytes to packed events or journeys."""

import tempfile
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from swanpath.domain.journey import DAY, DEFAULT_LOOKBACK_DAYS, FeatureKind
from swanpath.ingest.ahead import one_ahead
from swanpath.ingest.cells.conventions import Conventions
from swanpath.ingest.cells.reader import Cells
from swanpath.ingest.channels import DEFAULT_RULES, ChannelRule, channel_finder
from swanpath.ingest.columns.layout import recognise
from swanpath.ingest.columns.mapping import Mapping, Shape
from swanpath.ingest.files.table import Chunk, Table
from swanpath.ingest.findings import Findings
from swanpath.ingest.grouping import Grouper
from swanpath.ingest.shapes.base import FileShape
from swanpath.ingest.shapes.criteo import CriteoLog
from swanpath.ingest.shapes.events import Events
from swanpath.ingest.shapes.journeys import WholeJourneys
from swanpath.ingest.shapes.paths import Paths
from swanpath.ingest.shapes.touches import Touches

_SHAPES: dict[Shape, type[FileShape]] = {
    "events": Events,
    "touches": Touches,
    "journeys": WholeJourneys,
    "paths": Paths,
    "criteo": CriteoLog,
}


@dataclass(frozen=True)
class Destination:
    """What the dataset has to say about how a file is read."""

    timezone: str = "UTC"
    lookback: float = DEFAULT_LOOKBACK_DAYS * DAY
    rules: Sequence[ChannelRule] = tuple(DEFAULT_RULES)
    kinds: dict[str, FeatureKind] = field(default_factory=dict)


class Reading:
    def __init__(
        self, table: Table, mapping: Mapping, destination: Destination, findings: Findings
    ) -> None:
        self._table, self._findings = table, findings
        self.layout = recognise(table.header, table.first_rows(), mapping)
        self._conventions = Conventions(table, self.layout, mapping, findings, destination.timezone)
        self._shape = _SHAPES[self.layout.shape](
            self.layout,
            mapping,
            findings,
            self._feature_kinds(destination.kinds),
            channel_finder(destination.rules),
        )
        self.touch_fields = self._shape.touch_fields
        for warning in table.warnings:
            findings.warn(warning)

    @property
    def kinds(self) -> dict[str, FeatureKind]:
        """Of the features. Those inside whole journeys are known once the file is read."""
        return self._shape.kinds

    def batches(
        self, chunks: Iterable[Chunk], scratch: Path, after_chunk: Callable[[float], None]
    ) -> Generator[tuple[pl.DataFrame, float], None, None]:
        """Every row is read before the first batch is given. Each comes with the share done."""
        with tempfile.TemporaryFile(dir=scratch) as file:
            grouper = Grouper(file, self._shape.most_rows_per_key)
            for rows, progress in one_ahead(map(self._rows, one_ahead(chunks))):
                grouper.add(rows)
                after_chunk(progress)
            yield from one_ahead((self._shape.assemble(r), done) for r, done in grouper.groups())
        self._shape.finish()
        if len(currencies := self._conventions.currencies) > 1:
            self._findings.warn(
                f"The amounts are in several currencies ({', '.join(sorted(currencies)[:10])}), "
                "and were taken as they stand. Convert them to one."
            )

    def _rows(self, chunk: Chunk) -> tuple[pl.DataFrame, float]:
        self._findings.rows += len(chunk.cells) + len(chunk.broken)
        self._findings.reject(chunk.broken, len(chunk.broken))
        cells = Cells(chunk.cells, self.layout, self._conventions)
        self._conventions.currencies.update(cells.text("currency").drop_nulls().unique().head(10))
        return self._shape.rows(cells), chunk.progress

    def _feature_kinds(self, stored: dict[str, FeatureKind]) -> dict[str, FeatureKind]:
        features = self.layout.features
        said = {one: one.kind or stored.get(one.qualified) for one in features}
        seen = self._conventions.kinds_of([one.column for one in features if not said[one]])
        return {one.qualified: said[one] or seen[one.column] for one in features}
