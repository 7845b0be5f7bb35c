"""Some of a dataset's journeys in columns, with their money, their dates and a model's scores."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from safetensors.numpy import load, save

from swanpath.domain.journey import Journey
from swanpath.model.arrays import Bools, Floats, Hashes, Ints
from swanpath.model.hashing import hash_text
from swanpath.model.table import Column, JourneyTable, concatenate, tabulate

_BY_JOURNEY = ("keys", "eligible", "expired", "values", "moments", "stitched")
_ARRAYS = (*_BY_JOURNEY, "costs", "aliases")


@dataclass(frozen=True)
class Scores:
    """What a model has worked out for some journeys, or for each of their touches."""

    keys: Ints  # [N], ascending: the journey that each column belongs to
    values: Floats  # [any, N]

    def only(self, keys: Ints) -> "Scores":
        wanted = np.isin(self.keys, keys)
        return self if wanted.all() else Scores(self.keys[wanted], self.values[:, wanted])

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> Self:
        keys = np.concatenate([part.keys for part in parts])
        order = np.argsort(keys, kind="stable")
        return cls(keys[order], np.hstack([part.values for part in parts])[:, order])

    def to_bytes(self) -> bytes:
        return save({"keys": self.keys, "values": np.ascontiguousarray(self.values)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**load(data))


@dataclass(frozen=True)
class Segment:
    """NaN marks what is unknown."""

    table: JourneyTable  # with the touches after a conversion too, since they cost money
    keys: Ints  # ascending: the order in which the journeys were stored
    eligible: Ints  # how many of a journey's touches may get credit
    expired: Ints  # how many of the first of those are too old for a rule
    values: Floats
    moments: Floats  # of the conversion, or else of the last touch
    stitched: Ints  # 1 if from events. All such journeys of a user are in one segment.
    costs: Floats  # for each touch
    # [N, 2]: the hashes of a user, and of another id of theirs.
    aliases: Hashes = field(default_factory=lambda: np.empty((0, 2), np.uint64))
    scores: dict[str, Scores] = field(default_factory=dict)

    @classmethod
    def of(cls, journeys: Iterable[tuple[int, Journey]]) -> Self:
        """From journeys with their keys."""
        keys, eligible, expired, stitched = array("q"), array("q"), array("q"), array("b")
        values, moments, costs = array("d"), array("d"), array("d")
        aliases: set[tuple[str, str]] = set()

        def noted() -> Iterator[Journey]:
            for key, journey in journeys:
                moment = journey.converted_at
                if moment is None and journey.touches:
                    moment = journey.touches[-1].time
                keys.append(key)
                if (user := journey.user_id) and "@" in user and not user.islower():
                    aliases.add((user, user.lower()))
                for other in journey.other_ids:
                    aliases.add((journey.user_id or "", other))
                stitched.append(journey.lookback is not None)
                eligible.append(len(journey.eligible_touches()))
                expired.append(journey.expired_touches())
                values.append(_or_nan(journey.value))
                moments.append(_or_nan(moment))
                costs.extend([_or_nan(touch.cost) for touch in journey.touches])
                yield (
                    journey if journey.converted_at is None else replace(journey, converted_at=None)
                )

        table = tabulate(noted())
        # Ids may name people, and no report needs them.
        table = replace(table, ids=Column(np.zeros(len(table), np.int8), [""]))
        by_journey = dict(
            zip(_BY_JOURNEY, (keys, eligible, expired, values, moments, stitched), strict=True)
        )
        arrays: dict[str, Any] = {name: np.asarray(one) for name, one in by_journey.items()}
        hashes = np.array([hash_text(one) for pair in sorted(aliases) for one in pair], np.uint64)
        return cls(table, **arrays, costs=np.asarray(costs), aliases=hashes.reshape(-1, 2))

    @classmethod
    def joined(cls, parts: Sequence["Segment"]) -> "Segment":
        names = {name for part in parts for name in part.scores}
        whole = cls(
            concatenate([part.table for part in parts]),
            **{n: np.concatenate([getattr(p, n) for p in parts]) for n in _ARRAYS},
            scores={n: Scores.joined([p.scores[n] for p in parts if n in p.scores]) for n in names},
        )
        return whole.select(np.argsort(whole.keys))

    def select(self, rows: Ints) -> "Segment":
        return Segment(
            self.table.take(rows).without_empty_columns(),
            **{name: getattr(self, name)[rows] for name in _BY_JOURNEY},
            costs=self.costs[self.table.touches_of(rows, self.table.lengths[rows])],
            aliases=self.aliases[np.isin(self.aliases[:, 0], self.table.user_hashes[rows])],
            scores={name: some.only(self.keys[rows]) for name, some in self.scores.items()},
        )

    def to_bytes(self) -> bytes:
        """Without the scores."""
        return self.table.to_bytes({}, {n: getattr(self, n) for n in _ARRAYS})

    @classmethod
    def from_bytes(cls, data: bytes, scores: dict[str, Scores]) -> Self:
        table, _, arrays = JourneyTable.from_bytes(data)
        return cls(table, **{n: arrays[n] for n in _ARRAYS if n in arrays}, scores=scores)

    @cached_property
    def conversions(self) -> Floats:
        return np.asarray(self.table.counts * self.table.converted)

    @cached_property
    def revenue(self) -> Floats:
        """A conversion with no value counts as 1."""
        return np.asarray(self.conversions * np.nan_to_num(self.values, nan=1))

    @cached_property
    def converters(self) -> Ints:
        """The rows that have credit to give."""
        return np.flatnonzero(self.table.converted & (self.eligible > 0))

    @cached_property
    def converter_table(self) -> JourneyTable:
        return self.take(self.converters)

    @cached_property
    def touch_times(self) -> Floats:
        """A touch with no time of its own has its journey's."""
        of_journeys, own = self.moments[self.table.owners], self.table.touch_columns.get("time")
        return (
            of_journeys if own is None else np.where(np.isnan(own.values), of_journeys, own.values)
        )

    @cached_property
    def people(self) -> Ints:
        """A journey that was not stitched from events is a person of its own."""
        users = np.unique(self.table.user_hashes, return_inverse=True)[1]
        return np.where(self.stitched, users, len(users) + np.arange(len(users)))

    @cached_property
    def is_returning(self) -> Bools:
        """Whether the journey's person had converted before it."""
        won = np.flatnonzero(self.table.converted)
        in_order = won[np.lexsort((self.moments[won], self.people[won]))]
        again = np.zeros(len(self.keys), np.bool_)
        again[in_order[1:]] = self.people[in_order[1:]] == self.people[in_order[:-1]]
        return again

    def take(self, rows: Ints) -> JourneyTable:
        """With their eligible touches only."""
        return self.table.take(rows, self.eligible[rows])

    def touches_of(self, rows: Ints) -> Ints:
        return self.table.touches_of(rows, self.eligible[rows])

    def scored(
        self, name: str, rows: Ints, score: Callable[[JourneyTable], Floats], by_touch: bool
    ) -> Floats:
        """The scores of that name for some rows, in order. No row is scored twice."""
        known = [self.scores[name]] if name in self.scores else []
        missing = rows[~np.isin(self.keys[rows], known[0].keys)] if known else rows
        if len(missing):
            keys = np.repeat(self.keys[missing], self.eligible[missing] if by_touch else 1)
            self.scores[name] = Scores.joined([*known, Scores(keys, score(self.take(missing)))])
        return self.scores[name].only(self.keys[rows]).values

    def scores_since(self, before: dict[str, Scores]) -> dict[str, bytes]:
        """Those that have grown, as they are stored."""
        return {n: new.to_bytes() for n, new in self.scores.items() if new is not before.get(n)}


def _or_nan(number: float | None) -> float:
    return math.nan if number is None else number
