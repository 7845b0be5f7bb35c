"""The sequences of channels that brought the most conversions."""

import heapq

import numpy as np

from swanpath.credit.report.document import Path
from swanpath.credit.report.ledger import Ledger
from swanpath.learning.arrays import Bools


def top_paths(ledger: Ledger, in_range: Bools, most: int) -> list[Path]:
    rows = np.flatnonzero(in_range & (ledger.eligible > 0))
    if not most or not len(rows):
        return []
    channels = ledger.table.touch_columns["channel"]
    codes, ends = channels.values[ledger.touches_of(rows)].tolist(), ledger.eligible[rows].cumsum()
    numbers: dict[tuple[int, ...], int] = {}
    path_of = [
        numbers.setdefault(tuple(codes[start:end]), len(numbers))
        for start, end in zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True)
    ]
    conversions, value, journeys = (
        np.bincount(path_of, amounts[rows])
        for amounts in (ledger.conversions, ledger.revenue, ledger.table.counts)
    )
    labels = channels.labels or []
    converting = (
        (-conversions[number], [labels[code] for code in path], number)
        for path, number in numbers.items()
        if conversions[number] > 0
    )
    return [
        Path(
            path=path,
            conversions=conversions[number],
            value=value[number],
            journeys=journeys[number],
            conversion_rate=conversions[number] / journeys[number],
        )
        for _, path, number in heapq.nsmallest(most, converting)
    ]
