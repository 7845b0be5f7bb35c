"""Sorts more rows into buckets than memory can hold."""

import bisect
import io
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from swanpath.ingest.frames import filled

ROWS_PER_BATCH = 250_000

_BYTES_PER_BATCH = 64 * 2**20
_BATCHES_IN_MEMORY = 2
_BUCKETS = 512
# Small blocks are slow, and a block that many batches share is read many times. So each write cuts
# its rows into so many more blocks than the last.
_BLOCKS = 32


class _Block(NamedTuple):
    first_bucket: int
    last_bucket: int
    start: int
    size: int


class Batch(NamedTuple):
    """A range of buckets."""

    first_bucket: int
    last_bucket: int
    rows: int


class Spill:
    """Takes rows in any order, and gives them back in batches by ranges of a number."""

    def __init__(self, scratch: Path, bounds: NDArray[Any] | None = None) -> None:
        """Without `bounds` between the buckets, the numbers must be hashes."""
        self._scratch, self._bounds = scratch, bounds
        self._path: Path | None = None
        self._blocks: list[list[_Block]] = []
        # For each bucket. A weight is a share of a batch.
        self._counts = np.zeros(_BUCKETS if bounds is None else len(bounds) + 1, np.int64)
        self._weights = np.zeros(len(self._counts))
        self._waiting: list[pl.DataFrame] = []
        self._weight, self._no_rows = 0.0, pl.DataFrame()

    def add(self, rows: pl.DataFrame, numbers: NDArray[Any]) -> None:
        self._no_rows = pl.concat([self._no_rows, rows.clear()], how="diagonal")
        if len(rows):
            if self._bounds is None:
                buckets = numbers // np.uint64(2**64 // _BUCKETS)
            else:
                buckets = self._bounds.searchsorted(numbers, "right")
            self._waiting.append(filled(rows).with_columns(bucket=buckets.astype(np.uint16)))
            self._weight += _weight(self._waiting[-1])
        if self._weight >= _BATCHES_IN_MEMORY:
            self._write()

    def close(self) -> list[Batch]:
        """Ends the adding, and returns the batches in their order. There is at least one."""
        last = len(self._counts) - 1
        if self._path is None and self._weight < 1:
            return [Batch(0, last, sum(map(len, self._waiting)))]
        self._write()
        found, first, weight = [], 0, 0.0
        for bucket, more in enumerate(self._weights):
            weight += more
            if weight >= 1 or (weight and bucket == last):
                found.append(Batch(first, bucket, int(self._counts[first : bucket + 1].sum())))
                first, weight = bucket + 1, 0.0
        return found

    def read(self, batch: Batch) -> pl.DataFrame:
        """Returns a batch's rows, with every column. Several threads may read at once."""
        frames = self._waiting or list(self._stored(batch)) or [self._no_rows]
        rows = pl.concat(frames, how="diagonal", rechunk=True).drop("bucket", strict=False)
        return pl.concat([self._no_rows, rows], how="diagonal")

    def batches(self, again: bool = False) -> Iterator[tuple[pl.DataFrame, float]]:
        """Yields the batches' rows, each with the share that is done. They are then deleted,
        unless they are to be read `again`."""
        for done, batch in enumerate(batches := self.close(), 1):
            yield self.read(batch), done / len(batches)
        if not again:
            self.delete()

    def delete(self) -> None:
        if self._path is not None:
            self._path.unlink()

    def _stored(self, batch: Batch) -> Iterator[pl.DataFrame]:
        if self._path is None:
            return
        first, last, _ = batch
        with self._path.open("rb") as file:
            for blocks in self._blocks:
                at = bisect.bisect_left(blocks, first, key=lambda one: one.last_bucket)
                for block in itertools.takewhile(lambda one: one.first_bucket <= last, blocks[at:]):
                    file.seek(block.start)
                    rows = pl.DataFrame.deserialize(io.BytesIO(file.read(block.size)))
                    is_whole = first <= block.first_bucket and block.last_bucket <= last
                    yield rows if is_whole else rows.filter(rows["bucket"].is_between(first, last))

    def _write(self) -> None:
        self._path = self._path or Path(tempfile.mkdtemp(dir=self._scratch), "spill")
        if self._waiting:
            rows, blocks = pl.concat(self._waiting, how="diagonal", rechunk=True), []
            buckets = rows["bucket"].to_numpy()
            counts = np.bincount(buckets, minlength=len(self._counts))
            self._counts += counts
            self._weights += self._weight * counts / len(rows)
            order, edges = buckets.argsort(kind="stable"), np.append(0, counts.cumsum())
            step = max(len(counts) // (_BLOCKS * (len(self._blocks) + 1)), 1)
            with self._path.open("ab") as file:
                for first in range(0, len(counts), step):
                    end = min(first + step, len(counts))
                    if len(places := order[edges[first] : edges[end]]):
                        data = rows[places].serialize()
                        blocks.append(_Block(first, end - 1, file.tell(), file.write(data)))
            self._blocks.append(blocks)
        self._waiting, self._weight = [], 0.0


def _weight(rows: pl.DataFrame) -> float:
    return max(len(rows) / ROWS_PER_BATCH, rows.estimated_size() / _BYTES_PER_BATCH)
