"""The shown journeys that a staged source has the ids of, and will cover once it is published."""

from typing import Any

from sqlalchemy import ColumnElement, and_, case, exists, func, select
from sqlalchemy.orm import Session, aliased

from swanpath.domain.journey import Journey
from swanpath.storage import journeys
from swanpath.storage.sources import View
from swanpath.storage.tables import JourneyRow

_PAIRS = 2_000


def count(session: Session, view: View, source_pk: int) -> tuple[int, str | None]:
    """How many there are, and the id of one that is stitched."""
    if not view.shown:
        return 0, None
    stitched_id = func.min(case((JourneyRow.lookback.is_not(None), JourneyRow.id)))
    query = select(func.count(), stitched_id).where(_is_covered(view, source_pk))
    covered, stitched = session.execute(query).one()
    return covered, stitched


def some_pairs(session: Session, view: View, source_pk: int) -> list[tuple[Journey, Journey]]:
    """Each with the one that will cover it."""
    ids = session.scalars(
        select(JourneyRow.id).where(_is_covered(view, source_pk)).limit(_PAIRS)
    ).all()
    old = journeys.by_id(session, view.dataset_pk, ids)
    return [(old[new.id or ""], new) for new in journeys.of_source(session, view, source_pk, ids)]


def covers_half_a_path(session: Session, view: View, source_pk: int) -> bool:
    """Whether the source has a shown path's converters but not its others, or the reverse."""
    other_half = case(
        (JourneyRow.converted, func.replace(JourneyRow.id, ":won", ":lost")),
        else_=func.replace(JourneyRow.id, ":lost", ":won"),
    )
    is_left = and_(_has(view, source_pk, other_half), ~_has(view, source_pk, JourneyRow.id))
    query = select(JourneyRow.pk).where(journeys.visible(view), is_left)
    return session.scalar(query.limit(1)) is not None


def _is_covered(view: View, source_pk: int) -> ColumnElement[bool]:
    return and_(journeys.visible(view), _has(view, source_pk, JourneyRow.id))


def _has(view: View, source_pk: int, journey_id: Any) -> ColumnElement[bool]:
    own = aliased(JourneyRow)
    return exists().where(
        own.dataset_pk == view.dataset_pk, own.id == journey_id, own.source_pk == source_pk
    )
