"""Queries on events."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

import polars as pl
from sqlalchemy import ColumnElement, and_, delete, distinct, exists, func, select
from sqlalchemy.orm import Session, aliased

from swanpath.domain.event import Event
from swanpath.ingest.packing import EVENT_COLUMNS, unpack_event
from swanpath.storage import bulk, loads
from swanpath.storage.database import in_chunks, one_from, one_of
from swanpath.storage.loads import View
from swanpath.storage.tables import EventRow

_ROWS_PER_FETCH = 5_000
_COLUMNS = [getattr(EventRow, name) for name in EVENT_COLUMNS]


@dataclass(frozen=True)
class Overlap:
    """How many of a load's events are stored already, as the same user's at the same time or
    not; and how many of its conversions repeat an order."""

    again: int
    changed: int
    repeated_orders: int


def add(session: Session, dataset_pk: int, rows: pl.DataFrame) -> None:
    bulk.append(session, EventRow, rows, dataset_pk, loads.live(session, dataset_pk, "posted"))


def remove(session: Session, view: View, ids: Sequence[str]) -> set[str]:
    """Returns the ids that there were."""
    statement = delete(EventRow).where(view.shows(EventRow)).returning(EventRow.id)
    chunks = (statement.where(one_of(session, EventRow.id, some)) for some in in_chunks(ids))
    return {found for chunk in chunks for found in session.connection().scalars(chunk)}


def by_id(session: Session, view: View, event_id: str) -> Event | None:
    row = session.execute(select(*_COLUMNS).where(_visible(view), EventRow.id == event_id)).first()
    return None if row is None else unpack_event(row)


def page(
    session: Session, view: View, user_id: str, after: int, size: int
) -> list[tuple[int, Event]]:
    query = select(*_COLUMNS, EventRow.pk).where(_visible(view), EventRow.user_id == user_id)
    rows = session.execute(
        query.where(EventRow.pk + 0 > after).order_by(EventRow.pk + 0).limit(size)
    )
    return [(row.pk, unpack_event(row[:-1])) for row in rows]


def by_user(session: Session, view: View, users: Sequence[str]) -> Iterator[list[Event]]:
    """One user's events after another's, so that only one user's are in memory."""
    for some in in_chunks(users):
        query = select(*_COLUMNS).where(_visible(view), one_of(session, EventRow.user_id, some))
        query = query.order_by(EventRow.user_id).execution_options(yield_per=_ROWS_PER_FETCH)
        fetched = itertools.chain.from_iterable(session.connection().execute(query).partitions())
        for _, rows in itertools.groupby(fetched, key=itemgetter(1)):
            yield [unpack_event(row) for row in rows]


def sharing_an_order(session: Session, view: View, users: Sequence[str]) -> list[Event]:
    """The conversions and refunds of every order that one of the users has."""
    query = select(*_COLUMNS).where(_visible(view))
    return [
        unpack_event(row)
        for some in in_chunks(_orders_of(session, view.dataset_pk, users))
        for row in session.execute(query.where(one_of(session, EventRow.order_id, some)))
    ]


def users_affected_by(session: Session, dataset_pk: int, ids: Sequence[str]) -> set[str]:
    """Whoever has an event with one of the ids, or shares an order with one, in any load."""
    return {
        user
        for some in in_chunks(ids)
        for user in _affected(session, dataset_pk, one_of(session, EventRow.id, some))
    }


def users_affected_by_load(
    session: Session, dataset_pk: int, load_pk: int, after: int
) -> tuple[set[str], int]:
    """The same for the ids of some of a load's events, and the key to go on after."""
    own = aliased(EventRow)
    rest = select(own.pk).where(own.load_pk == load_pk, own.pk > after)
    keys = rest.order_by(own.pk).limit(_ROWS_PER_FETCH).subquery()
    if (last := session.scalar(select(func.max(keys.c.pk)))) is None:
        return set(), after
    ids = rest.with_only_columns(own.id).where(own.pk <= last)
    return _affected(session, dataset_pk, one_from(session, EventRow.id, ids)), last


def _affected(session: Session, dataset_pk: int, has_id: ColumnElement[bool]) -> set[str]:
    users = select(EventRow.user_id).where(EventRow.dataset_pk == dataset_pk)
    rows = session.execute(users.add_columns(EventRow.order_id).where(has_id).distinct()).all()
    orders = list({order for _, order in rows if order is not None})
    return {user for user, _ in rows} | {
        user
        for some in in_chunks(orders)
        for user in session.scalars(users.where(one_of(session, EventRow.order_id, some)))
    }


def without_stored(session: Session, view: View, rows: pl.DataFrame) -> pl.DataFrame:
    """Packed events, less those that are in view just as they are."""
    query = select(*_COLUMNS).where(_visible(view))
    chunks = (
        query.where(one_of(session, EventRow.id, some)) for some in in_chunks(rows["id"].to_list())
    )
    stored = [tuple(row) for chunk in chunks for row in session.execute(chunk)]
    same = pl.DataFrame(stored, EVENT_COLUMNS, orient="row")
    latest = rows.unique("id", keep="last", maintain_order=True)
    return latest.join(
        same, list(EVENT_COLUMNS), how="anti", nulls_equal=True, maintain_order="left"
    )


def stream(session: Session, view: View) -> Iterator[Event]:
    """Those that an import has replaced are among them."""
    query = select(*_COLUMNS).where(EventRow.load_pk.in_(view.shown))
    with session.execute(query.execution_options(yield_per=_ROWS_PER_FETCH)) as rows:
        yield from map(unpack_event, rows)


def count_up_to(session: Session, load_keys: Sequence[int], most: int) -> int:
    some = select(EventRow.pk).where(EventRow.load_pk.in_(load_keys)).limit(most)
    return session.execute(select(func.count()).select_from(some.subquery())).scalar_one()


def overlap(session: Session, view: View, load_pk: int) -> Overlap:
    own, other = EventRow.load_pk == load_pk, aliased(EventRow)
    same_id = and_(view.shows(other), other.id == EventRow.id, other.pk + 0 < EventRow.pk)
    alike = and_(other.user_id + "" == EventRow.user_id, other.time == EventRow.time)
    stored, again = (
        session.execute(select(func.count()).where(own, exists().where(condition))).scalar_one()
        for condition in (same_id, and_(same_id, alike))
    )
    orders = select(func.count(EventRow.order_id) - func.count(distinct(EventRow.order_id)))
    orders = orders.where(EventRow.type == "conversion")
    return Overlap(again, stored - again, session.execute(orders.where(own)).scalar_one())


def _orders_of(session: Session, dataset_pk: int, users: Sequence[str]) -> list[str]:
    query = select(EventRow.order_id).where(EventRow.dataset_pk == dataset_pk).distinct()
    found = {
        order
        for some in in_chunks(users)
        for order in session.scalars(query.where(one_of(session, EventRow.user_id, some)))
    }
    return [order for order in found if order is not None]


def _visible(view: View) -> ColumnElement[bool]:
    newer = aliased(EventRow)
    # The sum keeps the planners on the index of ids.
    is_covered = exists().where(
        view.shows(newer), newer.id == EventRow.id, newer.pk + 0 > EventRow.pk
    )
    return and_(view.shows(EventRow), ~is_covered)
