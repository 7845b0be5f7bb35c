"""What a training reads of a dataset: all of it, or samples that bound its memory and its time.

The database draws the lots, so the journeys that are left out never reach Python.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sqlalchemy import BigInteger, ColumnElement, and_, case, func, literal, or_, select
from sqlalchemy.orm import Session

from swanpath.columnar.table import JourneyTable
from swanpath.domain.journey import Journey
from swanpath.domain.training import TrainingConfig
from swanpath.storage import features, journeys
from swanpath.storage.database import one_of
from swanpath.storage.tables import JourneyRow
from swanpath.timelines.history import Gatherer, Timelines
from swanpath.tracking.outages import Outage, table_without, timelines_without
from swanpath.training.snapshot import Sampled, training_table

# Roughly what a journey, a touch and each feature of either take in a job, at its fullest moment.
MOST_BYTES = 500e6
_JOURNEY_BYTES, _TOUCH_BYTES = 400, 150
_FEATURE_BYTES = {"category": 20, "number": 60}
# Of the timelines. People who never ordered only show how the log was kept.
MOST_TOUCHES = 2_000_000
_BUYERS_SHARE = 2 / 3
_PEOPLE_AT_ONCE = 500

# Of the conversions. Curves from fewer events would speak for a part of the dataset.
_MOSTLY = 0.5
# Steps of the golden ratio spread keys evenly, and fall in with no pattern of the data.
_LOTS, _STEP = 2**31 - 1, 1_327_217_885

Checkpointed = Callable[[Iterable[Any]], Iterator[Any]]


@dataclass(frozen=True)
class TrainingData:
    table: JourneyTable
    timelines: Timelines | None
    sampled: Sampled | None
    is_from_events: bool = False

    def without(self, outages: Sequence[Outage], config: TrainingConfig) -> "TrainingData":
        if not outages:
            return self
        table = table_without(self.table, outages, config, self.is_from_events)
        timelines = self.timelines and timelines_without(self.timelines, outages)
        return replace(self, table=table, timelines=timelines)


@dataclass(frozen=True)
class _Part:
    """The journeys of one stratum that are alike in those two ways."""

    stratum: int
    is_usable: bool
    is_stitched: bool
    rows: int
    touches: int
    journeys: float
    first_key: int

    @property
    def is_won(self) -> bool:
        return self.stratum % 2 == 1


def read(
    session: Session,
    dataset_pk: int,
    config: TrainingConfig,
    since: float | None,
    checkpointed: Checkpointed = iter,
) -> TrainingData:
    """Returns the data to train on. `since` is where the model that is being updated left off."""
    source = _Source(session, dataset_pk, config, since, checkpointed)
    gatherer = Gatherer(config.as_of) if source.has_timelines() else None
    shares = source.shares()
    all_people = sum(part.touches for part in source.parts if part.is_stitched) <= MOST_TOUCHES
    if min(shares.values(), default=1) == 1 and (all_people or gatherer is None):
        stored = checkpointed(journeys.stream(session, dataset_pk))
        table = training_table(stored if gatherer is None else map(gatherer.add, stored), config)
        sampled = None
    else:
        table = training_table(source.drawn(shares), config)
        sampled = Sampled(len(table), int(table.converted.sum()))
        if gatherer is not None:
            for buyers in (True, False):
                source.gather_people(gatherer, buyers)
            sampled = replace(sampled, people=gatherer.people)
    timelines = None if gatherer is None else gatherer.timelines()
    return TrainingData(table, timelines, sampled, source.is_mostly_events())


class _Source:
    def __init__(
        self,
        session: Session,
        dataset_pk: int,
        config: TrainingConfig,
        since: float | None,
        checkpointed: Checkpointed,
    ) -> None:
        self._session, self._dataset_pk, self._config = session, dataset_pk, config
        self._checkpointed = checkpointed
        self._shown = journeys.visible_in(session, dataset_pk)
        self._stratum = _stratum(config.as_of, since)
        self._is_usable = JourneyRow.eligible_touches >= config.recipe.touch_range[0]
        is_stitched = JourneyRow.lookback.is_not(None)
        kinds: list[ColumnElement[Any]] = [self._stratum, self._is_usable, is_stitched]
        labels = [kind.label(f"kind_{n}") for n, kind in enumerate(kinds)]
        # Postgres would give a decimal for a sum of large integers.
        sums = (func.sum(JourneyRow.eligible_touches).cast(BigInteger), func.sum(JourneyRow.count))
        query = select(*labels, func.count(), *sums, func.min(JourneyRow.pk)).where(self._shown)
        found = session.execute(query.group_by(*(label.name for label in labels)))
        rows: Iterable[Sequence[Any]] = found
        self.parts = [_Part(*row) for row in rows]
        # Counted from the first, so that the same file gives the same sample in any dataset.
        first_key = min((part.first_key for part in self.parts), default=0)
        self._lot = (JourneyRow.pk - first_key) % _LOTS * _STEP % _LOTS

    def has_timelines(self) -> bool:
        asked, won = self._config.controls_asked, [part for part in self.parts if part.is_won]
        if asked == "other-journeys" or self._config.as_of is None:
            return False
        least = _MOSTLY * sum(part.journeys for part in won) if asked == "auto" else 0
        return sum(part.journeys for part in won if part.is_stitched) > least

    def is_mostly_events(self) -> bool:
        stitched = sum(part.journeys for part in self.parts if part.is_stitched)
        return stitched > _MOSTLY * sum(part.journeys for part in self.parts)

    def shares(self) -> dict[int, float]:
        """Returns the share of each stratum that fits. Each gets equal room, or all it needs."""
        of_journey, of_touch = _JOURNEY_BYTES, _TOUCH_BYTES
        for name, kind in features.kinds(self._session, self._dataset_pk).items():
            if name.startswith("context."):
                of_journey += _FEATURE_BYTES[kind]
            else:
                of_touch += _FEATURE_BYTES[kind]
        sizes = {
            stratum: sum(part.rows * of_journey + part.touches * of_touch for part in parts)
            for stratum, parts in self._usable().items()
        }
        shares, room = {}, MOST_BYTES
        for taken, stratum in enumerate(sorted(sizes, key=lambda one: (sizes[one], one))):
            shares[stratum] = min(room / (len(sizes) - taken) / sizes[stratum], 1)
            room -= shares[stratum] * sizes[stratum]
        return shares

    def drawn(self, shares: dict[int, float]) -> Iterator[Journey]:
        """A row's chance follows its count, which is then divided by that chance."""
        cases = []
        for stratum, parts in self._usable().items():
            if shares[stratum] < 1:
                mean = sum(part.journeys for part in parts) / sum(part.rows for part in parts)
                rate = literal(shares[stratum] / mean)
                cases.append((self._stratum == stratum, rate * JourneyRow.count))
        chance = case(*cases, else_=1.0) if cases else literal(1.0)
        is_drawn = and_(self._shown, self._is_usable, self._lot < chance * float(_LOTS))
        found = self._session.connection().execute(select(JourneyRow.pk, chance).where(is_drawn))
        chances: dict[int, float] = dict(self._checkpointed(found))
        for key, journey in self._checkpointed(journeys.with_keys(self._session, sorted(chances))):
            if chances[key] < 1:
                # As one user's it goes whole to one side of a split, however many it stands for.
                journey.user_id = journey.user_id or journey.id
                journey.count /= chances[key]
            yield journey

    def gather_people(self, gatherer: Gatherer, buyers: bool) -> None:
        """Whole timelines of buyers, or of the others, until they have their share of touches.

        A person is drawn by the lot of their first order, or else of their first journey, so each
        is as likely as any other of their kind. The study never weighs one kind against the other.
        """
        own = [part for part in self.parts if part.is_stitched and part.is_won == buyers]
        # Enough lots to fill the room, although some are not a first journey's.
        rate = MOST_TOUCHES / max(sum(max(part.touches, part.rows) for part in own), 1)
        is_won = _is_won(self._config.as_of)
        is_stitched = and_(self._shown, JourneyRow.lookback.is_not(None))
        query = select(JourneyRow.pk).where(
            is_stitched, is_won if buyers else ~is_won, self._lot < rate * float(_LOTS)
        )
        drawn = self._session.connection().scalars(query.order_by(self._lot))
        keys = np.fromiter(self._checkpointed(drawn), np.int64)
        most = gatherer.touches + MOST_TOUCHES * (_BUYERS_SHARE if buyers else 1 - _BUYERS_SHARE)
        for first in self._checkpointed(range(0, len(keys), _PEOPLE_AT_ONCE)):
            users = self._first_of(keys[first : first + _PEOPLE_AT_ONCE].tolist(), buyers)
            for journey in journeys.stitched_for(self._session, self._dataset_pk, users):
                gatherer.add(journey)
            if gatherer.touches >= most:
                return

    def _first_of(self, keys: Sequence[int], buyers: bool) -> list[str]:
        """The users who are drawn by those journeys."""
        session, is_won = self._session, _is_won(self._config.as_of)
        named = select(JourneyRow.user_id).where(one_of(session, JourneyRow.pk, keys))
        query = select(JourneyRow.user_id, JourneyRow.pk, is_won).where(
            self._shown,
            JourneyRow.lookback.is_not(None),
            one_of(session, JourneyRow.user_id, session.scalars(named).all()),
        )
        rows = sorted(session.connection().execute(query), key=lambda row: (row[2], -row[1]))
        firsts, wanted = {user: (key, won) for user, key, won in rows if user}, set(keys)
        return [user for user, (key, won) in firsts.items() if key in wanted and won == buyers]

    def _usable(self) -> dict[int, list[_Part]]:
        strata: dict[int, list[_Part]] = {}
        for part in self.parts:
            if part.is_usable:
                strata.setdefault(part.stratum, []).append(part)
        return strata


def _is_won(as_of: float | None) -> ColumnElement[bool]:
    moment = JourneyRow.converted_at
    if as_of is None:
        return JourneyRow.converted.is_(True)
    return and_(JourneyRow.converted, or_(moment.is_(None), moment <= as_of))


def _stratum(as_of: float | None, since: float | None) -> ColumnElement[int]:
    """Odd for converters. What an update has yet to learn is apart, so that it is not drowned; and
    so is what ends after `as_of`, of which little may be known by then."""
    is_won, last = _is_won(as_of), JourneyRow.last_touch_at
    cases: list[tuple[ColumnElement[bool], int]] = []
    if since is not None:
        cases.append((and_(is_won, JourneyRow.converted_at > since), 3))
    cases.append((is_won, 1))
    if as_of is not None:
        cases.append((last > as_of, 4))
    if since is not None:
        cases.append((last > since, 2))
    return case(*cases, else_=0)
