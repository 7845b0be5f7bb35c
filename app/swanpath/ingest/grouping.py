"""Brings the rows of each key together, in bounded memory: a merge sort on disk."""

import io
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import polars as pl

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput

KEY = "key"

ROWS_PER_RUN = 200_000
ROWS_PER_BLOCK = 4_000
_BYTES_PER_RUN = 64 * 2**20


class _Block(NamedTuple):
    first_key: str
    start: int
    size: int


class Grouper:
    """Rows are sorted in runs, and each run is written as small blocks. Read in the order of their
    first keys, the blocks complete one key after another."""

    def __init__(self, scratch: BinaryIO, most_per_key: int | None = limits.ROWS_PER_GROUP) -> None:
        self._file, self._most_per_key = scratch, most_per_key
        self._blocks: list[_Block] = []
        self._waiting: list[pl.DataFrame] = []
        self._no_rows = pl.DataFrame()

    def add(self, rows: pl.DataFrame) -> None:
        self._waiting.append(rows)
        if _is_a_run(self._waiting):
            self._write_run()

    def groups(self) -> Iterator[tuple[pl.DataFrame, float]]:
        """Frames of whole keys, in the order of the keys, each with the share that is done."""
        self._write_run()
        blocks = sorted(self._blocks)
        unfinished: list[pl.DataFrame] = []
        fresh: list[pl.DataFrame] = []
        for done, block in enumerate(blocks, 1):
            self._file.seek(block.start)
            fresh.append(pl.DataFrame.deserialize(io.BytesIO(self._file.read(block.size))))
            if done == len(blocks):
                yield self._joined(unfinished + fresh), 1.0
            elif _is_a_run(fresh):
                whole, unfinished = self._split(unfinished + fresh, blocks[done].first_key)
                fresh = []
                if len(whole):
                    yield whole, done / len(blocks)

    def _split(
        self, blocks: list[pl.DataFrame], bound: str
    ) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        # Slices, so that a block's memory is freed as soon as its last row has gone.
        cuts = [(block, int(block[KEY].search_sorted(bound, "left"))) for block in blocks]
        rest = [block[cut:] for block, cut in cuts if cut < len(block)]
        most = self._most_per_key
        if most and sum(int((block[KEY] == bound).sum()) for block in rest) > most:
            raise InvalidInput(
                f"More than {most:,} rows belong to {bound[:60]!r}, which is past the limit. "
                "Leave them out, or map another column as the id."
            )
        return self._joined([block[:cut] for block, cut in cuts if cut]), rest

    def _joined(self, blocks: list[pl.DataFrame]) -> pl.DataFrame:
        """With the columns that they were stored without."""
        rows = pl.concat(blocks or [self._no_rows], how="diagonal", rechunk=True)
        return pl.concat([self._no_rows, rows], how="diagonal")

    def _write_run(self) -> None:
        if self._waiting:
            rows = pl.concat(self._waiting)
            self._no_rows = rows.clear()
            # Most roles have no column in any one file.
            rows = rows.select(
                column.name for column in rows if column.name == KEY or column.count()
            )
            for block in rows.sort(KEY).iter_slices(ROWS_PER_BLOCK):
                start = self._file.tell()
                self._blocks.append(
                    _Block(block[KEY][0], start, self._file.write(block.serialize()))
                )
        self._waiting = []


def _is_a_run(frames: list[pl.DataFrame]) -> bool:
    size = frames[-1].estimated_size() * len(frames)
    return sum(map(len, frames)) >= ROWS_PER_RUN or size >= _BYTES_PER_RUN
