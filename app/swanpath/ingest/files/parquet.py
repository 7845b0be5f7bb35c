"""Parquet. Structs become columns with dotted names, and lists become JSON."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
from pydantic_core import to_json

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.files import table
from swanpath.ingest.files.decoding import require_modest
from swanpath.ingest.files.table import Chunk, Table

_CELLS_PER_CHUNK = 1_000_000
_TOO_DEEP = f"The file's columns are nested deeper than the limit of {limits.NESTING} levels."
_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError)
_as_damage = partial(table.as_damage, "Parquet file", "Export or copy it again.", *_ERRORS)


def open_parquet(file: Path) -> Table:
    scan, packed_size = pl.scan_parquet(file, glob=False), file.stat().st_size
    with _as_damage():
        schema, rows = scan.collect_schema(), scan.select(pl.len()).collect().item()
    table.require_few_columns(len(schema))
    columns = [
        leaf
        for position, (name, kind) in enumerate(schema.items())
        for leaf in _leaves(name, pl.nth(position), kind, whole="touchpoints" in schema)
    ]
    if not columns:
        raise InvalidInput("The file has no columns.")
    table.require_few_columns(len(columns))
    require_modest(rows * len(columns), packed_size)
    header, step = [name for name, _ in columns], _CELLS_PER_CHUNK // len(columns)
    typed = scan.select(column.alias(str(place)) for place, (_, column) in enumerate(columns))

    def typed_chunks() -> Iterator[Chunk]:
        size = 0
        for first in range(0, rows, step):
            with _as_damage():
                values = typed.slice(first, step).collect()
                size += int(values.estimated_size())
                require_modest(size, packed_size)
                cells = pl.DataFrame([_as_cells(column) for column in values])
            lines = pl.int_range(first + 1, first + 1 + len(cells), dtype=pl.Int64)
            cells = table.trimmed(cells.with_columns(lines.alias(table.LINE)))
            yield Chunk(table.without_filler(cells, header), [], (first + len(cells)) / rows)

    def chunks() -> Iterator[Chunk]:
        for chunk in typed_chunks():
            with _as_damage():
                cells = table.all_as_text(chunk.cells)
            yield replace(chunk, cells=cells)

    return Table("parquet", header, chunks, typed_chunks=typed_chunks)


def _leaves(
    name: str, column: pl.Expr, kind: object, whole: bool, depth: int = 1
) -> Iterator[tuple[str, pl.Expr]]:
    if depth > limits.NESTING:
        raise InvalidInput(_TOO_DEEP)
    if not isinstance(kind, pl.Struct) or (whole and name == "context"):
        yield name, column
        return
    for place, field in enumerate(kind.fields):
        yield from _leaves(
            f"{name}.{field.name}", column.struct[place], field.dtype, False, depth + 1
        )


def _as_cells(column: pl.Series) -> pl.Series:
    """A single-precision 0.1 or a decimal means what its digits say, so those are text."""
    kind = column.dtype
    if kind == pl.Float64:
        return column.fill_nan(None)
    if kind.is_integer() or (kind == pl.Datetime and column.dt.year().is_between(1, 9999).all()):
        return column
    if kind.is_nested():
        texts = [
            None if one is None else to_json(one, bytes_mode="hex").decode()
            for one in column.to_list()
        ]
        return pl.Series(column.name, texts, pl.String)
    if kind == pl.Duration:
        return column.dt.total_seconds().cast(pl.String)
    if kind == pl.Binary:
        return column.bin.encode("hex")
    return table.as_text(column)
