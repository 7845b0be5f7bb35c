"""Queries on journeys."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, and_, case, delete, func, select
from sqlalchemy.orm import Session

from swanpath.domain.journey import Journey, Touch
from swanpath.storage.database import in_chunks, upsert
from swanpath.storage.tables import JourneyRow, SourceRow

POSTED = "posted"

_ROWS_PER_FETCH = 2_000
_SAME_AS_IN_JOURNEY = ("id", "user_id", "converted", "converted_at", "value", "count")
_REPLACEABLE = (*_SAME_AS_IN_JOURNEY[1:], "last_touch_at", "eligible_touches", "body")
_COLUMNS = [getattr(JourneyRow, name) for name in ("pk", *_SAME_AS_IN_JOURNEY, "body")]


@dataclass(frozen=True)
class Totals:
    rows: int
    journeys: float
    conversions: float


def to_row(journey: Journey) -> dict[str, Any]:
    """Needs no database, so that it can be done before a transaction starts."""
    touches = [
        {
            name: value
            for name in Touch.__slots__
            if (value := getattr(touch, name)) not in (None, {})
        }
        for touch in journey.touches
    ]
    body = {"touches": touches, "context": journey.context}
    return {name: getattr(journey, name) for name in _SAME_AS_IN_JOURNEY} | {
        "last_touch_at": journey.touches[-1].time if journey.touches else None,
        "eligible_touches": len(journey.eligible_touches()),
        "body": json.dumps(body, separators=(",", ":"), ensure_ascii=False, allow_nan=False),
    }


def put(session: Session, dataset_pk: int, rows: Sequence[dict[str, Any]]) -> int:
    """Store rows from `to_row`, and return how many replaced a journey with the same id."""
    replaced = sum(
        session.execute(
            select(func.count()).where(_visible(dataset_pk), JourneyRow.id.in_(ids))
        ).scalar_one()
        for ids in in_chunks([row["id"] for row in rows])
    )
    keys = {"dataset_pk": dataset_pk, "source_pk": _posted_source(session, dataset_pk)}
    insert = upsert(session, JourneyRow.__table__)
    session.execute(
        insert.on_conflict_do_update(
            index_elements=["dataset_pk", "id", "source_pk"],
            set_={name: insert.excluded[name] for name in _REPLACEABLE},
        ),
        [row | keys for row in rows],
    )
    return replaced


def by_id(session: Session, dataset_pk: int, ids: Sequence[str]) -> dict[str, Journey]:
    return {
        row.id: _from_row(row)
        for some in in_chunks(ids)
        for row in session.execute(
            select(*_COLUMNS).where(_visible(dataset_pk), JourneyRow.id.in_(some))
        )
    }


def page(session: Session, dataset_pk: int, after: int, size: int) -> list[tuple[int, Journey]]:
    """Journeys in the order of their first arrival, each with its key."""
    query = select(*_COLUMNS).where(_visible(dataset_pk), JourneyRow.pk > after)
    rows = session.execute(query.order_by(JourneyRow.pk).limit(size))
    return [(row.pk, _from_row(row)) for row in rows]


def stream(session: Session, dataset_pk: int) -> Iterator[Journey]:
    after = 0
    while rows := page(session, dataset_pk, after, _ROWS_PER_FETCH):
        after = rows[-1][0]
        yield from (journey for _, journey in rows)


def totals(session: Session, dataset_pk: int, touches: tuple[int, int] | None = None) -> Totals:
    """Of all journeys, or of those whose number of eligible touches is within `touches`."""
    query = select(
        func.count(),
        func.coalesce(func.sum(JourneyRow.count), 0.0),
        func.coalesce(func.sum(case((JourneyRow.converted, JourneyRow.count))), 0.0),
    ).where(_visible(dataset_pk))
    if touches is not None:
        query = query.where(JourneyRow.eligible_touches.between(*touches))
    return Totals(*session.execute(query).one())


def remove(session: Session, dataset_pk: int, journey_id: str) -> bool:
    statement = delete(JourneyRow).where(_visible(dataset_pk), JourneyRow.id == journey_id)
    return session.execute(statement.returning(JourneyRow.pk)).first() is not None


def remove_some(session: Session, dataset_pk: int) -> bool:
    """Delete as many rows as suit one short transaction. False once none are left."""
    some = select(JourneyRow.pk).where(JourneyRow.dataset_pk == dataset_pk).limit(_ROWS_PER_FETCH)
    statement = delete(JourneyRow).where(JourneyRow.pk.in_(some)).returning(JourneyRow.pk)
    return bool(session.execute(statement).all())


def _visible(dataset_pk: int) -> ColumnElement[bool]:
    # "Not hidden" rather than "published" keeps the planners off the index of sources.
    hidden = select(SourceRow.pk).where(SourceRow.dataset_pk == dataset_pk, ~SourceRow.published)
    return and_(JourneyRow.dataset_pk == dataset_pk, JourneyRow.source_pk.not_in(hidden))


def _posted_source(session: Session, dataset_pk: int) -> int:
    source = session.scalar(select(SourceRow).filter_by(dataset_pk=dataset_pk, kind=POSTED))
    if source is None:
        source = SourceRow(dataset_pk=dataset_pk, kind=POSTED, published=True)
        session.add(source)
        session.flush()
    return source.pk


def _from_row(row: Any) -> Journey:
    _, journey_id, user_id, converted, converted_at, value, count, text = row
    body = json.loads(text)
    return Journey(
        touches=[Touch(**touch) for touch in body["touches"]],
        id=journey_id,
        user_id=user_id,
        context=body["context"],
        converted=converted,
        converted_at=converted_at,
        value=value,
        count=count,
    )
