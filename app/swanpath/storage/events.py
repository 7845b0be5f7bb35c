"""Queries on events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl
from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.orm import Session, aliased

from swanpath.domain.event import Event, EventType
from swanpath.ingest.packing import EVENT_COLUMNS, unpack_event
from swanpath.storage import bulk, loads
from swanpath.storage.database import in_chunks, one_from, one_of, run_for, values_for
from swanpath.storage.loads import View
from swanpath.storage.tables import EventRow

_ROWS_PER_FETCH = 5_000
_ROWS_PER_FRAME = 100_000
_COLUMNS = [getattr(EventRow, name) for name in EVENT_COLUMNS]
_HEADS = pl.Schema({name: kind for name, kind in EVENT_COLUMNS.items() if name != "body"})
_LOAD = {"load_pk": pl.Int64()}


@dataclass(frozen=True)
class Overlap:
    """What some events that are about to join a load have in common with others."""

    # How many are stored already: just so, with other details, or with another user or time.
    again: int
    updated: int
    changed: int
    # How many of the conversions repeat an order of the load's.
    repeated_orders: int
    # Those whose journeys do not follow from these events alone.
    users: set[str]


def add(session: Session, dataset_pk: int, rows: pl.DataFrame) -> None:
    bulk.append(session, EventRow, rows, dataset_pk, loads.live(session, dataset_pk, "posted"))


def remove(session: Session, view: View, ids: Sequence[str]) -> set[str]:
    """Deletes the events with those ids, and returns the ids that were found."""
    statement = delete(EventRow).where(view.shows(EventRow)).returning(EventRow.id)
    return values_for(session, statement, EventRow.id, ids)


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


def by_user(session: Session, view: View, users: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yields the users' packed events, in frames that never split a user."""
    waiting: list[pl.DataFrame] = []
    for some in in_chunks(users):
        query = select(*_COLUMNS).where(_visible(view), one_of(session, EventRow.user_id, some))
        for rows in bulk.frames(session, query.order_by(EventRow.user_id), EVENT_COLUMNS):
            if sum(map(len, waiting)) >= _ROWS_PER_FRAME:
                goes_on = rows["user_id"] == waiting[-1]["user_id"][-1]
                if not goes_on.all():
                    yield pl.concat([*waiting, rows.filter(goes_on)], rechunk=True)
                    waiting, rows = [], rows.remove(goes_on)
            waiting.append(rows)
    if waiting:
        yield pl.concat(waiting, rechunk=True)


def of_type(
    session: Session, view: View, kind: EventType, start: float = 0, end: float = 1e18
) -> Iterator[pl.DataFrame]:
    """Yields the packed events of one type from `start` up to `end`. Scans the dataset."""
    inside = (EventRow.type == kind, EventRow.time >= start, EventRow.time < end)
    return bulk.frames(session, select(*_COLUMNS).where(_visible(view), *inside), EVENT_COLUMNS)


def every_user(session: Session, view: View) -> Iterator[Sequence[str]]:
    """Yields the distinct user ids, some thousands at a time."""
    query = select(EventRow.user_id).where(view.shows(EventRow)).distinct()
    return session.scalars(query.execution_options(yield_per=_ROWS_PER_FETCH)).partitions()


def users_among(session: Session, view: View, users: Sequence[str]) -> set[str]:
    """Returns those of the users who have an event."""
    query = select(EventRow.user_id).where(view.shows(EventRow)).distinct()
    return values_for(session, query, EventRow.user_id, users)


def sharing_an_order(session: Session, view: View, rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the packed conversions and refunds of every order that the rows name."""
    return matching(session, _visible(view), rows["order_id"].drop_nulls().unique())


def matching(
    session: Session,
    among: ColumnElement[bool],
    values: pl.Series,
    schema: pl.Schema = EVENT_COLUMNS,
) -> pl.DataFrame:
    """Returns the events that have one of the values, in the column of that name."""
    query = select(*(getattr(EventRow, name) for name in schema)).where(among)
    rows = run_for(session, query, getattr(EventRow, values.name), values.to_list())
    return bulk.as_frame(rows, schema)


def users_affected_by(session: Session, dataset_pk: int, ids: Sequence[str]) -> set[str]:
    """Returns the users, in any load, who have one of the events or share its order."""
    chunks = (one_of(session, EventRow.id, some) for some in in_chunks(ids))
    return {user for has_id in chunks for user in _affected(session, dataset_pk, has_id)}


def users_affected_by_load(
    session: Session, dataset_pk: int, load_pk: int, after: int
) -> tuple[set[str], int]:
    """Returns `users_affected_by` for a page of a load's events, and the page's last key."""
    own = aliased(EventRow)
    rest = select(own.pk).where(own.load_pk == load_pk, own.pk > after)
    keys = rest.order_by(own.pk).limit(_ROWS_PER_FETCH).subquery()
    if (last := session.scalar(select(func.max(keys.c.pk)))) is None:
        return set(), after
    ids = rest.with_only_columns(own.id).where(own.pk <= last)
    return _affected(session, dataset_pk, one_from(session, EventRow.id, ids)), last


def users_with_orders(session: Session, dataset_pk: int, orders: Sequence[str]) -> set[str]:
    """Returns the users who have an event of one of the orders, in any load."""
    query = select(EventRow.user_id).where(EventRow.dataset_pk == dataset_pk)
    return values_for(session, query, EventRow.order_id, orders)


def _affected(session: Session, dataset_pk: int, has_id: ColumnElement[bool]) -> set[str]:
    query = select(EventRow.user_id, EventRow.order_id).filter_by(dataset_pk=dataset_pk)
    rows = session.connection().execute(query.where(has_id).distinct()).all()
    orders = list({order for _, order in rows if order is not None})
    return {user for user, _ in rows} | users_with_orders(session, dataset_pk, orders)


def without_stored(session: Session, view: View, rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the packed events that are not already visible just as they are."""
    same = matching(session, _visible(view), rows["id"])
    latest = rows.unique("id", keep="last", maintain_order=True)
    return latest.join(
        same, list(EVENT_COLUMNS), how="anti", nulls_equal=True, maintain_order="left"
    )


def stream(session: Session, view: View) -> Iterator[Event]:
    """Yields every event, including those that an import has replaced."""
    query = select(*_COLUMNS).where(EventRow.load_pk.in_(view.shown))
    with session.execute(query.execution_options(yield_per=_ROWS_PER_FETCH)) as rows:
        yield from map(unpack_event, rows)


def newest_touches(session: Session, view: View, most: int) -> list[Event]:
    """Returns the last touches of the newest loads, including replaced ones."""
    found: list[Event] = []
    for load_pk in sorted(view.shown, reverse=True):
        query = select(*_COLUMNS).where(EventRow.load_pk == load_pk, EventRow.type == "touch")
        rows = session.execute(query.order_by(EventRow.pk.desc()).limit(most - len(found)))
        found += map(unpack_event, rows)
    return found


def count_up_to(session: Session, load_keys: Sequence[int], most: int) -> int:
    some = select(EventRow.pk).where(EventRow.load_pk.in_(load_keys)).limit(most)
    return session.execute(select(func.count()).select_from(some.subquery())).scalar_one()


def overlap(
    session: Session, view: View, load_pk: int, rows: pl.DataFrame, has_given_ids: bool
) -> Overlap:
    """Returns what the rows have in common with stored events. `view` shows the load.

    Generated ids include their user, so they repeat none of the load's, whose users are others.
    """
    shown, whole, rows = view.shows(EventRow), rows, rows.select(list(_HEADS))
    same_id, users = _HEADS.to_frame(), set[str]()
    others = [pk for pk in view.shown if pk != load_pk]
    if has_others := count_up_to(session, others, 1):
        before = replace(view, shown=others, hidden=[*view.hidden, load_pk])
        users = users_among(session, before, rows["user_id"].unique(maintain_order=True).to_list())
    stored = alike = again = 0
    if has_others or has_given_ids:
        before_now = matching(session, _visible(view), rows["id"])
        stored, alike, again = (
            _repeats(before_now, whole, by)
            for by in (["id"], ["id", "user_id", "time"], list(EVENT_COLUMNS))
        )
        same_id = before_now.select(list(_HEADS))
    orders = pl.concat([rows["order_id"], same_id["order_id"]]).drop_nulls().unique()
    same_order = matching(session, shown, orders, pl.Schema(_HEADS | _LOAD))
    meets = pl.any_horizontal(
        pl.col(name).is_in(some[name].implode())
        for name, some in (("id", same_id), ("order_id", pl.concat([same_id, same_order[:, :-1]])))
    )
    users.update(*(some["user_id"].unique() for some in (same_id, same_order, rows.filter(meets))))
    is_sale = (pl.col("type") == "conversion") & pl.col("order_id").is_not_null()
    sales = same_order.filter(is_sale, load_pk=load_pk), rows.filter(is_sale)
    return Overlap(again, alike - again, stored - alike, _repeats(*sales, ["order_id"]), users)


def _repeats(earlier: pl.DataFrame, rows: pl.DataFrame, by: list[str]) -> int:
    """Counts the rows that equal an earlier one in the columns `by`."""
    before = earlier.select(by).unique()
    return len(rows) + len(before) - pl.concat([before, rows.select(by)]).n_unique()


def _visible(view: View) -> ColumnElement[bool]:
    return view.shows(EventRow) & ~loads.is_covered(EventRow, view.shows)
