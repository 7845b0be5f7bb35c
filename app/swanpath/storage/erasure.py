"""Removes a user's rows from every load, shown or not, and mentions of them from the rest."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, exists, func, select
from sqlalchemy.orm import Session, aliased, undefer

from swanpath.storage import events, loads
from swanpath.storage.database import in_chunks, one_of
from swanpath.storage.tables import EventRow, ImportRow, JourneyRow, ModelRow

# Messages about a file quote this much of a value.
_QUOTED = 60


@dataclass(frozen=True)
class Search:
    """The keys of a user's journeys, among those up to `last_pk`."""

    found: list[int]
    last_pk: int


def search_journeys(session: Session, dataset_pk: int, user_id: str, after: int = 0) -> Search:
    """It reads through the dataset: an index of users would slow down every import."""
    own = (JourneyRow.dataset_pk == dataset_pk, JourneyRow.pk > after)
    found = session.scalars(select(JourneyRow.pk).where(*own, JourneyRow.user_id == user_id))
    last_pk = session.scalar(select(func.max(JourneyRow.pk)).where(*own))
    return Search(list(found), last_pk or after)


def remove_journeys(session: Session, dataset_pk: int, user_id: str, earlier: Search) -> set[str]:
    """Returns their ids. Only what has arrived since the search is read under the lock."""
    keys = earlier.found + search_journeys(session, dataset_pk, user_id, earlier.last_pk).found
    ids: set[str] = set()
    for some in in_chunks(keys):
        own = (one_of(session, JourneyRow.pk, some), JourneyRow.user_id == user_id)
        found = session.scalars(select(JourneyRow.id).where(*own)).all()
        _remove_nameless_versions(session, dataset_pk, user_id, found)
        session.connection().execute(delete(JourneyRow).where(*own))
        ids.update(found)
    return ids


def remove_events(session: Session, dataset_pk: int, user_id: str) -> tuple[int, set[str]]:
    """How many there were, and the users whose journeys this changes."""
    own = (EventRow.dataset_pk == dataset_pk, EventRow.user_id == user_id)
    ids = list(set(session.scalars(select(EventRow.id).where(*own))))
    affected = events.users_affected_by(session, dataset_pk, ids)
    session.connection().execute(delete(EventRow).where(*own))
    return len(ids), affected


def drop_orphaned_examples(session: Session, dataset_pk: int, erased_ids: Collection[str]) -> None:
    """A case whose journey was deleted or stitched anew may be this user's too, so it goes."""
    query = select(ModelRow).filter_by(dataset_pk=dataset_pk, status="ready")
    for model in session.scalars(query.options(undefer(ModelRow.uncertainty))).all():
        overview = model.uncertainty or {}
        cases = overview.get("boundary_cases", [])
        ids = [case["journey_id"] for case in cases if case["journey_id"] not in erased_ids]
        stored = select(JourneyRow.id).filter_by(dataset_pk=dataset_pk)
        left = set(session.scalars(stored.where(one_of(session, JourneyRow.id, ids))))
        if len(kept := [case for case in cases if case["journey_id"] in left]) < len(cases):
            model.uncertainty = overview | {"boundary_cases": kept}


def blank_quotes(row: ImportRow, names: Collection[str]) -> None:
    """In the import's error, warnings and bad rows."""
    before = text = json.dumps([row.error, row.result])
    for quote in {repr(part) for name in names for part in (name, name[:_QUOTED])}:
        # With the space before it, a quote cannot match the JSON around the messages' own text.
        text = text.replace(json.dumps(f" {quote}")[1:-1], " [erased]")
    if text != before:
        row.error, row.result = json.loads(text)


def _remove_nameless_versions(
    session: Session, dataset_pk: int, user_id: str, ids: Collection[str]
) -> None:
    """Those that the user's journeys cover. They name no user, and would come back into view."""
    view, newer = loads.view(session, dataset_pk), aliased(JourneyRow)
    is_covered = exists().where(
        view.shows(newer),
        newer.id == JourneyRow.id,
        newer.user_id == user_id,
        newer.pk + 0 > JourneyRow.pk,
    )
    among = (view.shows(JourneyRow), one_of(session, JourneyRow.id, list(ids)))
    statement = delete(JourneyRow).where(*among, JourneyRow.user_id.is_(None), is_covered)
    session.connection().execute(statement)
