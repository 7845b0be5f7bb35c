"""Writes frames that share their columns as one file, piece by piece."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Literal

import polars as pl

from swanpath.credit.report.spreadsheet import as_text
from swanpath.domain.scratch import scratch_folder

Format = Literal["csv", "jsonl", "parquet"]

MEDIA_TYPES: dict[Format, str] = {
    "csv": "text/csv",
    "jsonl": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
}

_RFC_3339 = "%Y-%m-%dT%H:%M:%S%.fZ"


def written(frames: Iterable[pl.DataFrame], kind: Format) -> Iterator[bytes]:
    """There must be at least one frame, though it may be empty."""
    if kind == "parquet":
        yield from _parquet(frames)
        return
    for number, frame in enumerate(frames):
        frame = frame.with_columns(pl.selectors.datetime().dt.to_string(_RFC_3339))
        if kind == "jsonl":
            yield frame.write_ndjson().encode()
        else:
            text = _safe_for_spreadsheets(frame).write_csv(include_header=number == 0)
            # The byte order mark tells Excel that the file is UTF-8.
            yield (b"" if number else codecs.BOM_UTF8) + text.encode()


def _safe_for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        pl.Series(column.name, [as_text(text) for text in column], pl.String)
        for column in frame
        if column.dtype == pl.String
    )


def _parquet(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """It ends in an index of its parts, so it is put together on disk before any of it is sent."""
    with scratch_folder() as folder:
        parts, whole = [], folder / "whole"
        for number, frame in enumerate(frames):
            parts.append(folder / str(number))
            frame.write_parquet(parts[-1], compression="lz4")
        pl.scan_parquet(parts, glob=False).sink_parquet(whole)
        with whole.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
