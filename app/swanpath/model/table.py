"""Journeys as columns: the one form that both training and serving encode from."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from swanpath.domain.journey import FeatureValue, Journey
from swanpath.model.arrays import Bools, Floats, Hashes, Ints
from swanpath.model.hashing import hash_text

MISSING = -1


@dataclass(frozen=True)
class Column:
    """Numbers, NaN where missing; or, with `labels`, places in that list, MISSING where missing."""

    values: NDArray[Any]
    labels: list[str] | None = None

    def take(self, index: Ints) -> "Column":
        return Column(self.values[index], self.labels)


@dataclass(frozen=True)
class JourneyTable:
    """Touch columns are `channel`, `campaign`, `time` and `features.*`; the others `context.*`.

    A column that no journey has is absent.
    """

    ids: Column
    user_hashes: Hashes  # of `user_id`, or else of `id`
    has_user: Bools
    converted: Bools
    delays: Floats  # seconds from the last touch to the conversion; NaN if there is no telling
    counts: Floats
    lengths: Ints
    touch_columns: dict[str, Column]
    context_columns: dict[str, Column]

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def ends(self) -> Ints:
        return np.cumsum(self.lengths)

    def id_of(self, row: int) -> str:
        assert self.ids.labels is not None
        return self.ids.labels[int(self.ids.values[row])]

    @cached_property
    def owners(self) -> Ints:
        """The row that each touch belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def ages(self) -> Floats:
        """The seconds from each touch to its journey's last touch; NaN without times."""
        if "time" not in self.touch_columns:
            return np.full(len(self.owners), np.nan)
        times = self.touch_columns["time"].values
        return np.asarray(times[(self.ends - 1)[self.owners]] - times)

    @cached_property
    def last_touch_times(self) -> Floats:
        """NaN without times."""
        if "time" not in self.touch_columns or not self.lengths.any():
            return np.full(len(self), np.nan)
        return np.where(self.lengths > 0, self.touch_columns["time"].values[self.ends - 1], np.nan)

    @property
    def has_delays(self) -> bool:
        return not np.isnan(self.delays).all()

    def elapsed(self, as_of: float) -> Floats:
        """The seconds from each journey's last touch; infinite without times."""
        return np.asarray(np.nan_to_num(as_of - self.last_touch_times, nan=np.inf).clip(0))

    def touches_of(self, rows: Ints, lengths: Ints, skipped: Ints | int = 0) -> Ints:
        """The places of `lengths` touches of each of the rows, after the first `skipped`."""
        shifts = (self.ends - self.lengths)[rows] + skipped - (np.cumsum(lengths) - lengths)
        return np.asarray(np.repeat(shifts, lengths) + np.arange(lengths.sum()))

    def take(
        self, rows: Ints, lengths: Ints | None = None, skipped: Ints | int = 0
    ) -> "JourneyTable":
        lengths = self.lengths[rows] if lengths is None else lengths
        touches = self.touches_of(rows, lengths, skipped)
        return JourneyTable(
            ids=self.ids.take(rows),
            user_hashes=self.user_hashes[rows],
            has_user=self.has_user[rows],
            converted=self.converted[rows],
            delays=self.delays[rows],
            counts=self.counts[rows],
            lengths=lengths,
            touch_columns={name: cells.take(touches) for name, cells in self.touch_columns.items()},
            context_columns={
                name: cells.take(rows) for name, cells in self.context_columns.items()
            },
        )

    def in_id_order(self) -> "JourneyTable":
        """The same table whatever order the journeys were stored or read in."""
        return self.take(np.array(sorted(range(len(self)), key=self.id_of), dtype=np.int64))


def tabulate(journeys: Iterable[Journey]) -> JourneyTable:
    """Read the journeys once, keeping only their eligible touches."""
    ids: list[str] = []
    user_hashes, counts, lengths = array("Q"), array("d"), array("q")
    has_user, converted, delays = bytearray(), bytearray(), array("d")
    touch_cells, context_cells = _Cells(), _Cells()
    touch_row = 0
    for journey in journeys:
        touches = journey.eligible_touches()
        for touch in touches:
            touch_cells.put("channel", touch_row, touch.channel)
            if touch.time is not None:
                touch_cells.put("time", touch_row, touch.time)
            if touch.campaign is not None:
                touch_cells.put("campaign", touch_row, touch.campaign)
            for name, value in touch.features.items():
                touch_cells.put(f"features.{name}", touch_row, value)
            touch_row += 1
        for name, value in journey.context.items():
            context_cells.put(f"context.{name}", len(ids), value)
        last, end = touches[-1].time if touches else None, journey.converted_at
        delays.append(math.nan if last is None or end is None else end - last)
        ids.append(journey.id or "")
        user_hashes.append(hash_text(journey.user_id or journey.id or ""))
        has_user.append(journey.user_id is not None)
        converted.append(journey.converted)
        counts.append(journey.count)
        lengths.append(len(touches))
    return JourneyTable(
        ids=Column(np.arange(len(ids)), ids),
        user_hashes=np.asarray(user_hashes, dtype=np.uint64),
        has_user=np.frombuffer(has_user, dtype=np.bool_),
        converted=np.frombuffer(converted, dtype=np.bool_),
        delays=np.asarray(delays),
        counts=np.asarray(counts, dtype=np.float64),
        lengths=np.asarray(lengths, dtype=np.int64),
        touch_columns=touch_cells.columns(touch_row),
        context_columns=context_cells.columns(len(ids)),
    )


class _Cells:
    """Columns that grow row by row. A name must keep to one kind of value."""

    def __init__(self) -> None:
        self._numbers: dict[str, array[float]] = {}
        self._categories: dict[str, tuple[array[int], dict[str, int]]] = {}

    def put(self, name: str, row: int, value: FeatureValue) -> None:
        if isinstance(value, str):
            if name not in self._categories:
                self._categories[name] = (array("i"), {})
            codes, labels = self._categories[name]
            if len(codes) < row:
                codes.extend([MISSING] * (row - len(codes)))
            codes.append(labels.setdefault(value, len(labels)))
        else:
            if name not in self._numbers:
                self._numbers[name] = array("d")
            numbers = self._numbers[name]
            if len(numbers) < row:
                numbers.extend([math.nan] * (row - len(numbers)))
            numbers.append(value)

    def columns(self, rows: int) -> dict[str, Column]:
        columns = {}
        for name, (codes, labels) in self._categories.items():
            codes.extend([MISSING] * (rows - len(codes)))
            columns[name] = Column(np.asarray(codes, dtype=np.int32), list(labels))
        for name, numbers in self._numbers.items():
            numbers.extend([math.nan] * (rows - len(numbers)))
            columns[name] = Column(np.asarray(numbers, dtype=np.float64))
        return dict(sorted(columns.items()))
