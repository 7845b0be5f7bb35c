"""The sequences of channels that brought the most conversions."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from swanpath.columnar.arrays import Bools
from swanpath.columnar.hashing import hash_text
from swanpath.columnar.partition import Partition
from swanpath.columnar.passes import Array, Packed
from swanpath.domain import limits
from swanpath.schemas.reports import Path

# A path is known by the sum of its channels' hashes, each times the factor of its place.
_FACTORS = np.random.default_rng(0).integers(2**64, size=limits.TOUCHES_PER_JOURNEY, dtype="u8") | 1


class PathCounts(Packed):
    """All of a partition's paths, since any of them may be among the dataset's best."""

    paths: Array  # ascending
    journeys: Array
    # The rest are of the paths that converted.
    won: Array
    amounts: Array  # [2, won]: conversions, then value
    # Their channels end to end, as places in `labels`, and where each path ends.
    channels: Array
    ends: Array
    labels: list[str]

    @classmethod
    def of(cls, partition: Partition, in_range: Bools) -> Self | None:
        if not len(rows := np.flatnonzero(in_range & (partition.eligible > 0))):
            return None
        channels, lengths = partition.table.touch_columns["channel"], partition.eligible[rows]
        labels, codes = channels.labels or [], channels.values[partition.touches_of(rows)]
        ends = np.cumsum(lengths)
        places = np.arange(len(codes)) - np.repeat(ends - lengths, lengths)
        hashes = np.array([hash_text(label) for label in labels], np.uint64)
        # Sums wrap round, so the differences of a running sum are exact.
        running = np.cumsum(hashes.take(codes) * _FACTORS.take(places))[ends - 1]
        paths, path_of = np.unique(np.diff(running, prepend=np.uint64(0)), return_inverse=True)
        # For each path, one of its converters, or -1.
        converters, examples = partition.table.converted[rows], np.full(len(paths), -1)
        examples[path_of[converters]] = rows[converters]
        won = np.flatnonzero(examples >= 0)
        amounts = (partition.conversions, partition.revenue)
        spelled = channels.values[partition.touches_of(examples[won])]
        return cls(
            paths=paths,
            journeys=np.bincount(path_of, partition.table.counts[rows]),
            won=paths[won],
            amounts=np.array([np.bincount(path_of, one[rows])[won] for one in amounts]),
            channels=spelled.astype(np.min_scalar_type(len(labels))),
            ends=np.cumsum(partition.eligible[examples[won]], dtype=np.int32),
            labels=labels,
        )

    def names_of(self, number: int) -> list[str]:
        """Returns the channels of one of the paths that converted."""
        start = self.ends[number - 1] if number else 0
        return [self.labels[code] for code in self.channels[start : self.ends[number]].tolist()]


def best_paths(parts: Sequence[PathCounts], most: int) -> list[Path]:
    if not (sizes := [len(part.won) for part in parts]) or not sum(sizes):
        return []
    paths, path_of = np.unique(np.concatenate([part.won for part in parts]), return_inverse=True)
    amounts = np.hstack([part.amounts for part in parts])
    conversions, value = (np.bincount(path_of, amount) for amount in amounts)
    # For each path, one of the places where it is spelled out.
    examples, starts = np.empty(len(paths), np.int64), np.cumsum([0, *sizes])
    examples[path_of] = np.arange(len(path_of))
    # Rounded, so that ties do not depend on the order in which the sums were made.
    ranks = -conversions.round(9)
    numbers = np.flatnonzero(ranks <= np.sort(ranks)[:most][-1])
    owners = np.searchsorted(starts, examples[numbers], "right") - 1
    ranked = sorted(
        (ranks[number], parts[owner].names_of(examples[number] - starts[owner]), number)
        for number, owner in zip(numbers.tolist(), owners.tolist(), strict=True)
    )[:most]
    listed, journeys = paths[[number for _, _, number in ranked]], np.zeros(len(ranked))
    for part in parts:
        places = np.searchsorted(part.paths[:-1], listed)
        journeys += part.journeys[places] * (part.paths[places] == listed)
    return [
        Path(
            path=path,
            conversions=conversions[number],
            value=value[number],
            journeys=count,
            conversion_rate=conversions[number] / count,
        )
        for (_, path, number), count in zip(ranked, journeys, strict=True)
    ]
