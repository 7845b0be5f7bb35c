"""Journeys as columns: the one form that both training and serving encode from."""

import json
import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from swanpath.columnar.arrays import Bools, Floats, Hashes, Ints, distinct
from swanpath.columnar.hashing import hash_text
from swanpath.domain.journey import FeatureValue, Journey, Touch

MISSING = -1

_ROWS_AT_ONCE = 2_000
_PLAIN_ARRAYS = (
    "user_hashes",
    "first_hashes",
    "has_user",
    "converted",
    "delays",
    "counts",
    "lengths",
)


@dataclass(frozen=True)
class Column:
    """Numbers, NaN where missing; or, with `labels`, places in that list, MISSING where missing."""

    values: NDArray[Any]
    labels: list[str] | None = None

    def take(self, index: Ints) -> "Column":
        return Column(self.values[index], self.labels)

    @property
    def is_empty(self) -> bool:
        missing = np.isnan(self.values) if self.labels is None else self.values == MISSING
        return bool(missing.all())

    def used_labels(self) -> list[str]:
        labels = self.labels or []
        return [labels[code] for code in np.unique(self.values).tolist() if labels and code >= 0]


def distinct_pairs(codes: Ints, column: Column) -> tuple[list[tuple[int, str | None]], Ints]:
    """Returns the distinct pairs of a code and a label, and each cell's place among them."""
    names = [None, *(column.labels or [])]
    joint = codes.astype(np.int64) * len(names) + column.values - MISSING
    pairs, places = distinct(joint)
    return [(pair // len(names), names[pair % len(names)]) for pair in pairs.tolist()], places


@dataclass(frozen=True)
class JourneyTable:
    """Journeys as columns. Touch columns are `channel`, `campaign`, `kind`, `time` and
    `features.*`, and the others `context.*`. A column that no journey has is absent."""

    ids: Column
    user_hashes: Hashes  # of `user_id`, or else of `id`
    # Of the id that the user was first seen under, which linking another does not change.
    first_hashes: Hashes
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

    @cached_property
    def encodings(self) -> dict[object, Any]:
        """A cache of a small table's encoded forms, by the networks that read it."""
        return {}

    def id_of(self, row: int) -> str:
        assert self.ids.labels is not None
        return self.ids.labels[int(self.ids.values[row])]

    @cached_property
    def owners(self) -> Ints:
        """The row that each touch belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def ages(self) -> Floats:
        """Returns the seconds from each touch to its journey's last touch; NaN without times."""
        if "time" not in self.touch_columns:
            return np.full(len(self.owners), np.nan)
        times = self.touch_columns["time"].values
        return np.asarray(times[(self.ends - 1)[self.owners]] - times)

    @cached_property
    def last_touch_times(self) -> Floats:
        """Each journey's last touch's time, or NaN without times."""
        if "time" not in self.touch_columns or not self.lengths.any():
            return np.full(len(self), np.nan)
        return np.where(self.lengths > 0, self.touch_columns["time"].values[self.ends - 1], np.nan)

    @property
    def has_delays(self) -> bool:
        return not np.isnan(self.delays).all()

    def elapsed(self, as_of: float) -> Floats:
        """Returns the seconds from each journey's last touch; infinite without times."""
        return np.asarray(np.fmin(np.maximum(as_of - self.last_touch_times, 0), np.inf))

    def touches_of(self, rows: Ints, lengths: Ints, skipped: Ints | int = 0) -> Ints:
        """Returns the places of `lengths` touches of each row, after the first `skipped`."""
        if self._is_whole(rows, lengths):
            return np.arange(len(self.owners))
        shifts = (self.ends - self.lengths)[rows] + skipped - (np.cumsum(lengths) - lengths)
        return np.asarray(np.repeat(shifts, lengths) + np.arange(lengths.sum()))

    def take(
        self, rows: Ints, lengths: Ints | None = None, skipped: Ints | int = 0
    ) -> "JourneyTable":
        lengths = self.lengths[rows] if lengths is None else lengths
        if self._is_whole(rows, lengths):
            return self
        touches = self.touches_of(rows, lengths, skipped)
        arrays = {name: getattr(self, name)[rows] for name in _PLAIN_ARRAYS if name != "lengths"}
        return JourneyTable(
            ids=self.ids.take(rows),
            **arrays,
            lengths=lengths,
            touch_columns={name: cells.take(touches) for name, cells in self.touch_columns.items()},
            context_columns={
                name: cells.take(rows) for name, cells in self.context_columns.items()
            },
        )

    def _is_whole(self, rows: Ints, lengths: Ints) -> bool:
        """Returns whether those are all the rows in order, with all their touches."""
        return np.array_equal(lengths, self.lengths) and np.array_equal(rows, np.arange(len(self)))

    def with_touches(self, index: Ints) -> "JourneyTable":
        """Returns the table with only those touches. `index` must ascend."""
        columns = {name: cells.take(index) for name, cells in self.touch_columns.items()}
        lengths = np.bincount(self.owners[index], minlength=len(self))
        return replace(self, lengths=lengths, touch_columns=columns)

    def in_id_order(self) -> "JourneyTable":
        """Returns the table sorted by id, so that the order of storing has no effect."""
        return self.take(np.array(sorted(range(len(self)), key=self.id_of), dtype=np.int64))

    def without_empty_columns(self) -> "JourneyTable":
        touch, context = (
            {name: column for name, column in columns.items() if not column.is_empty}
            for columns in (self.touch_columns, self.context_columns)
        )
        return replace(self, touch_columns=touch, context_columns=context)

    def to_bytes(self, notes: Mapping[str, Any], extras: Mapping[str, NDArray[Any]]) -> bytes:
        """Serialises the table as safetensors, with the caller's own JSON and arrays."""
        columns = {"id": self.ids, **self.touch_columns, **self.context_columns}
        header = {
            "labels": {name: column.labels for name, column in columns.items()},
            "touch_columns": list(self.touch_columns),
            "context_columns": list(self.context_columns),
        }
        arrays = {name: getattr(self, name) for name in _PLAIN_ARRAYS}
        arrays |= {name: column.values for name, column in columns.items()}
        # The header holds every id, and so outgrows the limit on safetensors metadata.
        arrays["header"] = np.frombuffer(json.dumps({**notes, **header}).encode(), dtype=np.uint8)
        return save({**arrays, **extras})

    @classmethod
    def from_bytes(cls, data: bytes) -> tuple[Self, dict[str, Any], dict[str, NDArray[Any]]]:
        """Returns the table, with the notes and the extras that were stored beside it."""
        arrays = load(data)
        # A training that began before an upgrade has no delays.
        arrays.setdefault("delays", np.full(len(arrays["counts"]), np.nan))
        arrays.setdefault("first_hashes", arrays["user_hashes"])
        header = json.loads(arrays["header"].tobytes())
        columns = {name: Column(arrays[name], labels) for name, labels in header["labels"].items()}
        table = cls(
            ids=columns["id"],
            touch_columns={name: columns[name] for name in header["touch_columns"]},
            context_columns={name: columns[name] for name in header["context_columns"]},
            **{name: arrays[name] for name in _PLAIN_ARRAYS},
        )
        return table, header, arrays


def tabulate(journeys: Iterable[Journey]) -> JourneyTable:
    """Returns the journeys as a table, with only their eligible touches. It reads them once."""
    ids: list[str] = []
    user_hashes, counts, lengths = array("Q"), array("d"), array("q")
    first_hashes = array("Q")
    has_user, converted, delays = bytearray(), bytearray(), array("d")
    touch_cells, context_cells = _Cells(), _Cells()
    waiting: list[Touch] = []
    contexts: list[dict[str, FeatureValue]] = []
    touch_rows = 0

    def put_waiting() -> None:
        """Appends the waiting touches by column, which is several times as quick as by touch."""
        nonlocal touch_rows
        for name in ("channel", "time", "campaign", "kind"):
            touch_cells.extend(name, touch_rows, list(map(attrgetter(name), waiting)))
        touch_cells.extend_named("features", touch_rows, [touch.features for touch in waiting])
        context_cells.extend_named("context", len(ids) - len(contexts), contexts)
        touch_rows += len(waiting)
        waiting.clear()
        contexts.clear()

    for journey in journeys:
        if len(waiting) + len(contexts) >= _ROWS_AT_ONCE:
            put_waiting()
        touches = journey.eligible_touches()
        waiting += touches
        contexts.append(journey.context)
        last, end = touches[-1].time if touches else None, journey.converted_at
        delays.append(math.nan if last is None or end is None else end - last)
        ids.append(journey.id or "")
        user_hashes.append(hash_text(journey.user_id or journey.id or ""))
        first_hashes.append(hash_text(journey.first_id) if journey.first_id else user_hashes[-1])
        has_user.append(journey.user_id is not None)
        converted.append(journey.converted)
        counts.append(journey.count)
        lengths.append(len(touches))
    put_waiting()
    return JourneyTable(
        ids=Column(np.arange(len(ids)), ids),
        user_hashes=np.asarray(user_hashes, dtype=np.uint64),
        first_hashes=np.asarray(first_hashes, dtype=np.uint64),
        has_user=np.frombuffer(has_user, dtype=np.bool_),
        converted=np.frombuffer(converted, dtype=np.bool_),
        delays=np.asarray(delays),
        counts=np.asarray(counts, dtype=np.float64),
        lengths=np.asarray(lengths, dtype=np.int64),
        touch_columns=touch_cells.columns(touch_rows),
        context_columns=context_cells.columns(len(ids)),
    )


class _Cells:
    """Columns that grow. A name must keep to one kind of value."""

    def __init__(self) -> None:
        self._numbers: dict[str, array[float]] = {}
        self._categories: dict[str, tuple[array[int], dict[str, int]]] = {}

    def extend(self, name: str, row: int, values: Sequence[Any]) -> None:
        """Writes the values to a column from that row on. None is a missing value."""
        if not any(values) and values.count(None) == len(values):
            return
        if isinstance(next(value for value in values if value is not None), str):
            codes, labels = self._categories.setdefault(name, (array("i"), {}))
            codes.extend([MISSING] * (row - len(codes)))
            code_of = {
                one: MISSING if one is None else labels.setdefault(one, len(labels))
                for one in dict.fromkeys(values)
            }
            codes.fromlist(list(map(code_of.__getitem__, values)))
        else:
            numbers = self._numbers.setdefault(name, array("d"))
            numbers.extend([math.nan] * (row - len(numbers)))
            # NumPy reads None as NaN.
            numbers.frombytes(np.array(values, np.float64).tobytes())

    def extend_named(self, group: str, row: int, rows: list[dict[str, FeatureValue]]) -> None:
        for name in set().union(*filter(None, rows)):
            self.extend(f"{group}.{name}", row, [one.get(name) for one in rows])

    def columns(self, rows: int) -> dict[str, Column]:
        columns = {}
        for name, (codes, labels) in self._categories.items():
            codes.extend([MISSING] * (rows - len(codes)))
            columns[name] = Column(np.asarray(codes, dtype=np.int32), list(labels))
        for name, numbers in self._numbers.items():
            numbers.extend([math.nan] * (rows - len(numbers)))
            columns[name] = Column(np.asarray(numbers, dtype=np.float64))
        return dict(sorted(columns.items()))
