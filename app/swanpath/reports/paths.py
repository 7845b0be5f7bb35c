"""The sequences of channels that brought the most conversions."""

import numpy as np

from swanpath.columnar.arrays import Bools, Floats, Hashes, Ints
from swanpath.columnar.hashing import hash_text
from swanpath.columnar.partition import Partition
from swanpath.domain import limits
from swanpath.schemas.reports import Path

# A path is known by the sum of its channels' hashes, each times the factor of its place.
_FACTORS = np.random.default_rng(0).integers(2**64, size=limits.TOUCHES_PER_JOURNEY, dtype="u8") | 1


class TopPaths:
    def __init__(self, most: int) -> None:
        self._most = most
        self._journeys: list[tuple[Hashes, Floats]] = []
        self._won: list[tuple[Hashes, Floats, Floats]] = []
        # The converters' channels, end to end, and how many each converter has.
        self._channels: list[tuple[np.ndarray, Ints]] = []

    def add(self, partition: Partition, in_range: Bools) -> None:
        rows = np.flatnonzero(in_range & (partition.eligible > 0))
        if not self._most or not len(rows):
            return
        channels, lengths = partition.table.touch_columns["channel"], partition.eligible[rows]
        labels, codes = channels.labels or [], channels.values[partition.touches_of(rows)]
        starts = np.cumsum(lengths) - lengths
        places = np.arange(len(codes)) - np.repeat(starts, lengths)
        hashes = np.array([hash_text(label) for label in labels], np.uint64)
        paths = np.add.reduceat(hashes[codes] * _FACTORS[places], starts)
        won = partition.table.converted[rows]
        self._journeys.append((paths, partition.table.counts[rows]))
        self._won.append(
            (paths[won], partition.conversions[rows[won]], partition.revenue[rows[won]])
        )
        names = np.array(labels, dtype=object)[codes[np.repeat(won, lengths)]]
        self._channels.append((names, lengths[won]))

    def best(self) -> list[Path]:
        if not any(len(paths) for paths, _, _ in self._won):
            return []
        won, *amounts = map(np.concatenate, zip(*self._won, strict=True))
        paths, firsts, path_of = np.unique(won, return_index=True, return_inverse=True)
        conversions, value = (np.bincount(path_of, amount) for amount in amounts)
        names, lengths = map(np.concatenate, zip(*self._channels, strict=True))
        ends, least = np.cumsum(lengths), np.sort(conversions)[-self._most :][0]
        ranked = sorted(
            (-conversions[number], names[ends[one] - lengths[one] : ends[one]].tolist(), number)
            for number in np.flatnonzero(conversions >= least)
            for one in [firsts[number]]
        )[: self._most]
        every, counts = map(np.concatenate, zip(*self._journeys, strict=True))
        listed = np.isin(every, paths[[number for _, _, number in ranked]])
        journeys = np.bincount(np.searchsorted(paths, every[listed]), counts[listed])
        return [
            Path(
                path=path,
                conversions=conversions[number],
                value=value[number],
                journeys=journeys[number],
                conversion_rate=conversions[number] / journeys[number],
            )
            for _, path, number in ranked
        ]
