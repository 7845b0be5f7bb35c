"""Queries on journeys."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic_core import from_json
from sqlalchemy import ColumnElement, and_, bindparam, case, delete, exists, func, select, update
from sqlalchemy.orm import Session, aliased

from swanpath.columnar.arrays import Ints
from swanpath.domain.errors import Conflict
from swanpath.domain.journey import Journey, continues
from swanpath.ingest.packing import JOURNEY_COLUMNS, unpack_journey
from swanpath.storage import bulk, loads, partitions
from swanpath.storage.database import any_row, in_chunks, one_of, run_for
from swanpath.storage.loads import View
from swanpath.storage.tables import JourneyRow, LoadRow

_ROWS_PER_FETCH = 2_000
_KEYS_PER_FETCH = 50_000
_SCHEMA = pl.Schema({**JOURNEY_COLUMNS, "load_pk": pl.Int64(), "pk": pl.Int64()})
_COLUMNS = [getattr(JourneyRow, name) for name in _SCHEMA]
_IS_STITCHED = JourneyRow.lookback.is_not(None)

_PAIRS = 2_000


@dataclass(frozen=True)
class Totals:
    rows: int
    journeys: float
    conversions: float


def put(session: Session, dataset_pk: int, rows: pl.DataFrame) -> int:
    """Stores packed journeys, and returns how many replaced one with the same id."""
    load_pk, view = loads.live(session, dataset_pk, "posted"), loads.view(session, dataset_pk)
    stored = _changeable(session, view, rows["id"].to_list())
    # A posted journey is changed where it stands, and so keeps its place in the list.
    in_place = {row.id: row.pk for row in stored if row.load_pk == load_pk}
    elsewhere = [row.pk for row in stored if row.load_pk != load_pk]
    run_for(session, delete(JourneyRow), JourneyRow.pk, elsewhere)
    if in_place:
        is_stored = pl.col("id").is_in(in_place.keys())
        changed = [row | {"key": in_place[row["id"]]} for row in rows.filter(is_stored).to_dicts()]
        session.connection().execute(
            update(JourneyRow).where(JourneyRow.pk == bindparam("key")), changed
        )
        rows = rows.remove(is_stored)
    bulk.append(session, JourneyRow, rows, dataset_pk, load_pk)
    partitions.note_changes(session, dataset_pk, [row.pk for row in stored])
    partitions.note_written(session, dataset_pk, len(rows) + len(in_place))
    return len({row.id for row in stored})


def by_id(session: Session, dataset_pk: int, ids: Sequence[str]) -> dict[str, Journey]:
    query = select(*_COLUMNS).where(visible_in(session, dataset_pk))
    rows = run_for(session, query, JourneyRow.id, ids)
    return {row.id: journey for row, journey in zip(rows, _unpacked(session, rows), strict=True)}


def count_touches(session: Session, dataset_pk: int, ids: Sequence[str]) -> int:
    """Returns the eligible touches of those journeys, as often as each is named."""
    query = select(JourneyRow.id, JourneyRow.eligible_touches)
    query = query.where(visible_in(session, dataset_pk))
    touches = dict(run_for(session, query, JourneyRow.id, ids))
    return sum(touches.get(one, 0) for one in ids)


def only_through_events(journey_id: str) -> Conflict:
    return Conflict(
        f"The journey {journey_id!r} is stitched from events, and changes only through them",
        code="stitched-journey",
        journey_id=journey_id,
    )


def page(
    session: Session, dataset_pk: int, after: int, size: int, **equal: str
) -> list[tuple[int, Journey]]:
    """Returns journeys in the order in which they were stored, each with its key."""
    shown = visible_in(session, dataset_pk)
    if not equal:
        return _page(session, shown, after, size)
    # The keys are found first, or the planners would walk through the dataset in its order.
    wanted = select(JourneyRow.pk).where(shown).filter_by(**equal)
    # Only stitched journeys have an index of users.
    keys = list(session.scalars(wanted.where(_IS_STITCHED)))
    has_journeys = exists().where(JourneyRow.load_pk == LoadRow.pk)
    if any_row(session, LoadRow.dataset_pk == dataset_pk, LoadRow.kind != "stitched", has_journeys):
        keys += session.scalars(wanted.where(~_IS_STITCHED))
    keys = sorted(key for key in keys if key > after)[:size]
    return _page(session, one_of(session, JourneyRow.pk, keys), after, size)


def stream(session: Session, dataset_pk: int, *, covered_too: bool = False) -> Iterator[Journey]:
    """Yields every journey. `covered_too` adds those that an import has replaced."""
    among, after = (_current if covered_too else visible)(loads.view(session, dataset_pk)), 0
    while rows := _page(session, among, after, _ROWS_PER_FETCH):
        after = rows[-1][0]
        yield from (journey for _, journey in rows)


def in_batches(session: Session, dataset_pk: int, size: int) -> Iterator[list[Journey]]:
    """Yields one or more batches, in which a person's stitched journeys stay together."""
    some: list[Journey] = []
    for journey in stream(session, dataset_pk):
        if len(some) >= size and not continues(some[-1], journey):
            yield some
            some = []
        some.append(journey)
    yield some


def visible_keys(
    session: Session, dataset_pk: int, after: int, among: Sequence[int] = ()
) -> Iterator[int]:
    """Yields the visible keys that are higher than `after` or are `among` those given."""
    query = select(JourneyRow.pk).where(visible_in(session, dataset_pk))
    yield from (pk for (pk,) in run_for(session, query, JourneyRow.pk, among))
    newer = query.where(JourneyRow.pk > after).execution_options(yield_per=_KEYS_PER_FETCH)
    for some_keys in session.connection().scalars(newer).partitions():
        yield from some_keys


def user_ids(session: Session, dataset_pk: int) -> Iterator[Sequence[str | None]]:
    """Yields the distinct user ids, some thousands at a time."""
    shown = (visible_in(session, dataset_pk), JourneyRow.user_id.is_not(None))
    query = select(JourneyRow.user_id).where(*shown).distinct()
    yield from session.scalars(query.execution_options(yield_per=_KEYS_PER_FETCH)).partitions()


def with_keys(session: Session, keys: Sequence[int]) -> Iterator[tuple[int, Journey]]:
    for some in in_chunks(keys, _ROWS_PER_FETCH):
        yield from _page(session, one_of(session, JourneyRow.pk, some), 0, len(some))


def by_key(session: Session, keys: Ints) -> Iterator[tuple[pl.DataFrame, dict[int, Any]]]:
    """Yields frames of packed journeys, each with the touch fields of its loads."""
    for start in range(0, len(keys), _ROWS_PER_FETCH):
        wanted = one_of(session, JourneyRow.pk, keys[start : start + _ROWS_PER_FETCH].tolist())
        rows = bulk.frame(session, select(*_COLUMNS).where(wanted).order_by(JourneyRow.pk), _SCHEMA)
        yield rows, loads.touch_fields(session, rows["load_pk"].unique().to_list())


def totals(session: Session, dataset_pk: int, touches: tuple[int, int] | None = None) -> Totals:
    """Returns the totals of all journeys, or of those with so many eligible `touches`."""
    conditions = [] if touches is None else [JourneyRow.eligible_touches.between(*touches)]
    return _totals(session, visible_in(session, dataset_pk), *conditions)


def has_more_rows(session: Session, dataset_pk: int, than: int) -> bool:
    """Returns whether the dataset has more rows than that, hidden ones included."""
    query = select(JourneyRow.pk).filter_by(dataset_pk=dataset_pk)
    return session.scalar(query.offset(than).limit(1)) is not None


def count_up_to(
    session: Session, dataset_pk: int, converted: bool, touches: tuple[int, int], rows: int
) -> float:
    """Counts the journeys of one outcome, and stops after so many `rows`."""
    query = select(JourneyRow.count).where(
        visible_in(session, dataset_pk),
        JourneyRow.converted == converted,
        JourneyRow.eligible_touches.between(*touches),
    )
    return sum(session.scalars(query.limit(rows)))


def share_from_events(session: Session, dataset_pk: int) -> float:
    """Returns the share of the conversions that were stitched from events."""
    shown = visible_in(session, dataset_pk)
    stitched = _totals(session, shown, _IS_STITCHED).conversions
    return stitched and stitched / _totals(session, shown).conversions


def stitched_for(session: Session, dataset_pk: int, users: Sequence[str]) -> list[Journey]:
    """Returns the users' stitched journeys, each user's in order."""
    query = select(*_COLUMNS).where(visible_in(session, dataset_pk), _IS_STITCHED)
    rows = run_for(session, query.order_by(JourneyRow.pk + 0), JourneyRow.user_id, users)
    return _unpacked(session, rows)


def latest_time(session: Session, dataset_pk: int) -> float | None:
    query = select(func.max(JourneyRow.last_touch_at), func.max(JourneyRow.converted_at))
    times = session.execute(query.where(visible_in(session, dataset_pk))).one()
    return max((time for time in times if time is not None), default=None)


def time_span(session: Session, dataset_pk: int) -> tuple[float | None, float | None]:
    """Returns the times of the earliest journey and of the latest."""
    moment = func.coalesce(JourneyRow.converted_at, JourneyRow.last_touch_at)
    query = select(func.min(moment), func.max(moment))
    first, last = session.execute(query.where(visible_in(session, dataset_pk))).one()
    return first, last


def amount_names(session: Session, dataset_pk: int) -> Iterator[str]:
    """Yields the distinct names of the orders' other amounts."""
    has_some = JourneyRow.order_details.startswith('{"amounts"')
    query = select(JourneyRow.order_details).where(visible_in(session, dataset_pk), has_some)
    seen: set[str] = set()
    with session.execute(query.execution_options(yield_per=_KEYS_PER_FETCH)) as rows:
        for (details,) in rows:
            yield from (new := from_json(details or "{}")["amounts"].keys() - seen)
            seen |= new


def won_since(
    session: Session, dataset_pk: int, moment: float, size: int
) -> Iterator[list[Journey]]:
    """Yields batches of conversions since then, with their people's other journeys."""
    won = and_(visible_in(session, dataset_pk), JourneyRow.converted_at >= moment)
    after, seen = 0, set[str | None]()
    while rows := _page(session, won, after, size):
        after, fresh = rows[-1][0], [j for _, j in rows if not (j.lookback and j.user_id in seen)]
        seen.update(one.user_id for one in fresh if one.lookback)
        yield with_their_people(session, dataset_pk, fresh)


def buyers_among(session: Session, dataset_pk: int, users: Collection[str]) -> set[str]:
    """Returns those of the users who have converted. Scans the whole dataset."""
    query = select(JourneyRow.user_id).filter_by(dataset_pk=dataset_pk, converted=True)
    return set(users).intersection(session.scalars(query))


def with_their_people(session: Session, dataset_pk: int, some: Sequence[Journey]) -> list[Journey]:
    """Returns the journeys, with all other stitched journeys of the same people."""
    users = sorted({one.user_id for one in some if one.user_id and one.lookback})
    return [*(one for one in some if not one.lookback), *stitched_for(session, dataset_pk, users)]


def has_delays(session: Session, dataset_pk: int, as_of: float) -> bool:
    """Returns whether any conversion up to `as_of` has a time, as have its touches."""
    is_timed = and_(JourneyRow.converted_at <= as_of, JourneyRow.last_touch_at.is_not(None))
    return any_row(session, visible_in(session, dataset_pk), is_timed)


def totals_of_load(session: Session, load_pk: int, touches: int | None = None) -> Totals:
    conditions = [] if touches is None else [JourneyRow.eligible_touches == touches]
    return _totals(session, JourneyRow.load_pk == load_pk, *conditions)


def remove(session: Session, dataset_pk: int, journey_id: str) -> bool:
    keys = [row.pk for row in _changeable(session, loads.view(session, dataset_pk), [journey_id])]
    session.execute(delete(JourneyRow).where(one_of(session, JourneyRow.pk, keys)))
    partitions.note_changes(session, dataset_pk, keys)
    return bool(keys)


def remove_stitched(session: Session, view: View, users: Sequence[str]) -> None:
    for some in in_chunks(users):
        theirs = one_of(session, JourneyRow.user_id, some)
        statement = delete(JourneyRow).where(view.shows(JourneyRow), _IS_STITCHED, theirs)
        keys = session.connection().scalars(statement.returning(JourneyRow.pk)).all()
        partitions.note_changes(session, view.dataset_pk, keys)


def retire_stitched(session: Session, view: View, users: Sequence[str], by: int) -> None:
    """Marks the users' journeys to be hidden when the load `by` is published."""
    statement = update(JourneyRow).where(_current(view), _IS_STITCHED).values(retired_by=by)
    run_for(session, statement, JourneyRow.user_id, users)


def _changeable(session: Session, view: View, ids: Sequence[str]) -> list[Any]:
    """Returns the current rows with those ids. Refuses if one is stitched."""
    load_pk = JourneyRow.load_pk.label("load_pk")
    query = select(JourneyRow.pk, JourneyRow.id, load_pk, JourneyRow.lookback)
    rows = run_for(session, query.where(_current(view)), JourneyRow.id, ids)
    for row in rows:
        if row.lookback is not None:
            raise only_through_events(row.id)
    return rows


def _page(
    session: Session, among: ColumnElement[bool], after: int, size: int
) -> list[tuple[int, Journey]]:
    query = select(*_COLUMNS).where(among, JourneyRow.pk > after).order_by(JourneyRow.pk)
    rows = session.connection().execute(query.limit(size)).all()
    return [(row[-1], journey) for row, journey in zip(rows, _unpacked(session, rows), strict=True)]


def _unpacked(session: Session, rows: Sequence[Any]) -> list[Journey]:
    fields = loads.touch_fields(session, {row[-2] for row in rows})
    return [unpack_journey(row, fields[row[-2]]) for row in rows]


def _totals(session: Session, *conditions: ColumnElement[bool]) -> Totals:
    query = select(
        func.count(),
        func.coalesce(func.sum(JourneyRow.count), 0.0),
        func.coalesce(func.sum(case((JourneyRow.converted, JourneyRow.count))), 0.0),
    )
    return Totals(*session.execute(query.where(*conditions)).one())


def _current(view: View, table: Any = JourneyRow) -> ColumnElement[bool]:
    in_service = table.retired_by.is_(None) | table.retired_by.not_in(view.shown)
    return and_(view.shows(table), in_service)


def visible(view: View) -> ColumnElement[bool]:
    """Returns the condition that a journey is the newest current one with its id."""
    if not view.overlaps:
        return _current(view)
    return _current(view) & ~loads.is_covered(JourneyRow, lambda newer: _current(view, newer))


def visible_in(session: Session, dataset_pk: int) -> ColumnElement[bool]:
    return visible(loads.view(session, dataset_pk))


def count_replaced(session: Session, view: View, load_pk: int) -> tuple[int, str | None]:
    """Returns how many journeys the load replaces, and the id of a stitched one."""
    if not view.shown:
        return 0, None
    stitched_id = func.min(case((_IS_STITCHED, JourneyRow.id)))
    query = select(func.count(), stitched_id).where(_is_replaced(view, load_pk))
    covered, stitched = session.execute(query).one()
    return covered, stitched


def replaced_pairs(session: Session, view: View, load_pk: int) -> list[tuple[Journey, Journey]]:
    """Returns some journeys that the load replaces, each with its replacement."""
    replaced = select(JourneyRow.id).where(_is_replaced(view, load_pk)).limit(_PAIRS)
    old = by_id(session, view.dataset_pk, session.scalars(replaced).all())
    versions = select(*_COLUMNS).where(JourneyRow.dataset_pk == view.dataset_pk)
    rows = [row for row in run_for(session, versions, JourneyRow.id, old) if row[-2] == load_pk]
    return [(old[new.id or ""], new) for new in _unpacked(session, rows)]


def replaces_half_a_path(session: Session, view: View, load_pk: int) -> bool:
    """Returns whether the load replaces only a path's converters, or only its others."""
    other_half = case(
        (JourneyRow.converted, func.replace(JourneyRow.id, ":won", ":lost")),
        else_=func.replace(JourneyRow.id, ":lost", ":won"),
    )
    is_left = and_(_has(view, load_pk, other_half), ~_has(view, load_pk, JourneyRow.id))
    return any_row(session, visible(view), is_left)


def _is_replaced(view: View, load_pk: int) -> ColumnElement[bool]:
    return and_(visible(view), _has(view, load_pk, JourneyRow.id))


def _has(view: View, load_pk: int, journey_id: Any) -> ColumnElement[bool]:
    own = aliased(JourneyRow)
    return exists().where(
        own.dataset_pk == view.dataset_pk, own.id == journey_id, own.load_pk == load_pk
    )
