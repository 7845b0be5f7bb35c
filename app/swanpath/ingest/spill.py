"""Sorts more rows into buckets than memory can hold."""

import io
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


class _Block(NamedTuple):
    start: int
    size: int
    # As a share of a batch.
    weight: float


class Spill:
    """Takes rows in any order, and gives them back in batches by ranges of a number."""

    def __init__(self, scratch: Path, bounds: NDArray[Any] | None = None) -> None:
        """Without `bounds` between the buckets, the numbers must be hashes."""
        even = np.arange(1, _BUCKETS, dtype=np.uint64) * np.uint64(2**64 // _BUCKETS)
        self._scratch, self._bounds = scratch, even if bounds is None else bounds
        self._path: Path | None = None
        self._blocks: list[list[_Block]] = [[] for _ in range(len(self._bounds) + 1)]
        self._waiting: list[pl.DataFrame] = []
        self._weight, self._no_rows = 0.0, pl.DataFrame()

    def add(self, rows: pl.DataFrame, numbers: NDArray[Any]) -> None:
        self._no_rows = pl.concat([self._no_rows, rows.clear()], how="diagonal")
        if len(rows):
            buckets = self._bounds.searchsorted(numbers, "right").astype(np.uint16)
            self._waiting.append(filled(rows).with_columns(bucket=buckets))
            self._weight += _weight(self._waiting[-1])
        if self._weight >= _BATCHES_IN_MEMORY:
            self._write()

    def batches(self, again: bool = False) -> Iterator[tuple[pl.DataFrame, float]]:
        """Yields whole buckets in their order, each batch with the share that is done. They are
        then deleted, unless they are to be read `again`."""
        if self._path is None and self._weight < 1:
            yield self._joined([rows.drop("bucket") for rows in self._waiting]), 1.0
            return
        self._write()
        assert self._path is not None
        blocks: list[_Block] = []
        with self._path.open("rb") as file:
            for done, bucket in enumerate(self._blocks, 1):
                blocks += bucket
                if blocks and (sum(one.weight for one in blocks) >= 1 or done == len(self._blocks)):
                    yield (
                        self._joined([_read(file, one) for one in blocks]),
                        done / len(self._blocks),
                    )
                    blocks = []
        if not again:
            self._path.unlink()

    def _joined(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        """Returns the frames as one, with the columns that they were stored without."""
        rows = pl.concat(frames or [self._no_rows], how="diagonal", rechunk=True)
        return pl.concat([self._no_rows, rows], how="diagonal")

    def _write(self) -> None:
        self._path = self._path or Path(tempfile.mkdtemp(dir=self._scratch), "spill")
        if self._waiting:
            rows = pl.concat(self._waiting, how="diagonal")
            with self._path.open("ab") as file:
                for (bucket,), some in rows.partition_by("bucket", as_dict=True).items():
                    data = some.drop("bucket").serialize()
                    weight = self._weight * len(some) / len(rows)
                    self._blocks[bucket].append(_Block(file.tell(), file.write(data), weight))
        self._waiting, self._weight = [], 0.0


def _weight(rows: pl.DataFrame) -> float:
    return max(len(rows) / ROWS_PER_BATCH, rows.estimated_size() / _BYTES_PER_BATCH)


def _read(file: io.BufferedReader, block: _Block) -> pl.DataFrame:
    file.seek(block.start)
    return pl.DataFrame.deserialize(io.BytesIO(file.read(block.size)))
