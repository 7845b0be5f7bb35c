"""Removes a user's rows from every load, shown or not, and mentions of them from the rest."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session, undefer

from swanpath.storage import events, links, loads
from swanpath.storage.database import in_chunks, one_of, run_for, values_for
from swanpath.storage.tables import (
    EventRow,
    ImportRow,
    JourneyRow,
    ModelRow,
    PlatformExportRow,
    PlatformLineRow,
)

# Messages about a file quote this much of a value.
_QUOTED = 60


@dataclass(frozen=True)
class Subject:
    """Whom to erase."""

    # Those that no one else has, not even as an id of another kind.
    ids: set[str]
    # With the `user_id` of their journeys.
    names: set[str]
    # The ids of their events, with the user that each is kept under.
    events: dict[str, str]


@dataclass(frozen=True)
class Search:
    """The keys of the journeys of a person's ids, among those up to `last_pk`."""

    ids: frozenset[str]
    found: list[int]
    last_pk: int


def search_journeys(
    session: Session, dataset_pk: int, ids: Collection[str], after: int = 0
) -> Search:
    """Finds the users' journeys by a scan, since an index would slow down every import."""
    own = (JourneyRow.dataset_pk == dataset_pk, JourneyRow.pk > after)
    theirs = one_of(session, JourneyRow.user_id, list(ids))
    found = session.scalars(select(JourneyRow.pk).where(*own, theirs))
    last_pk = session.scalar(select(func.max(JourneyRow.pk)).where(*own))
    return Search(frozenset(ids), list(found), last_pk or after)


def remove_journeys(
    session: Session, dataset_pk: int, ids: Collection[str], earlier: Search | None
) -> set[str]:
    """Deletes the users' journeys and returns their ids. Scans only what `earlier` did not."""
    if earlier is None or earlier.ids != frozenset(ids):
        earlier = Search(frozenset(ids), [], 0)
    keys = earlier.found + search_journeys(session, dataset_pk, ids, earlier.last_pk).found
    removed: set[str] = set()
    for some in in_chunks(keys):
        own = (one_of(session, JourneyRow.pk, some), one_of(session, JourneyRow.user_id, list(ids)))
        found = session.scalars(select(JourneyRow.id).where(*own)).all()
        _remove_nameless_versions(session, dataset_pk, ids, found)
        session.connection().execute(delete(JourneyRow).where(*own))
        removed.update(found)
    return removed


def remove_events(session: Session, dataset_pk: int, subject: Subject) -> tuple[int, set[str]]:
    """Deletes the subject's events. Returns their count, and the users this affects."""
    own, theirs, others = EventRow.dataset_pk == dataset_pk, subject.ids, subject.events
    kept_under = sorted(
        {*theirs, *others.values(), *links.seen_beside(session, dataset_pk, theirs)}
    )
    query = select(EventRow.pk, EventRow.id, EventRow.user_id, EventRow.body).where(own)
    found = {
        row.pk: row.id
        for row in run_for(session, query, EventRow.user_id, kept_under)
        if theirs & {row.user_id, *json.loads(row.body).get("ids", {}).values()} or row.id in others
    }
    event_ids = list(set(found.values()))
    affected = events.users_affected_by(session, dataset_pk, event_ids)
    components = links.components(session, loads.view(session, dataset_pk), affected | theirs)
    run_for(session, delete(EventRow), EventRow.pk, found)
    links.remove(session, dataset_pk, sorted(theirs))
    return len(event_ids), affected.union(components.numbers)


def remove_platform_lines(session: Session, dataset_pk: int, names: Collection[str]) -> None:
    own = select(PlatformExportRow.pk).filter_by(dataset_pk=dataset_pk)
    statement = delete(PlatformLineRow).where(PlatformLineRow.export_pk.in_(own))
    run_for(session, statement, PlatformLineRow.user_id, names)


def drop_orphaned_examples(session: Session, dataset_pk: int, erased_ids: Collection[str]) -> None:
    """Drops the models' boundary cases whose journey is gone, since they may be this user's."""
    query = select(ModelRow).filter_by(dataset_pk=dataset_pk, status="ready")
    for model in session.scalars(query.options(undefer(ModelRow.uncertainty))).all():
        overview = model.uncertainty or {}
        cases = overview.get("boundary_cases", [])
        ids = [case["journey_id"] for case in cases if case["journey_id"] not in erased_ids]
        stored = select(JourneyRow.id).filter_by(dataset_pk=dataset_pk)
        left = values_for(session, stored, JourneyRow.id, ids)
        if len(kept := [case for case in cases if case["journey_id"] in left]) < len(cases):
            model.uncertainty = overview | {"boundary_cases": kept}


def blank_quotes(row: ImportRow, names: Collection[str]) -> None:
    """Replaces the names in the import's error, warnings and bad rows with [erased]."""
    before = text = json.dumps([row.error, row.result])
    for quote in {repr(part) for name in names for part in (name, name[:_QUOTED])}:
        # With the space before it, a quote cannot match the JSON around the messages' own text.
        text = text.replace(json.dumps(f" {quote}")[1:-1], " [erased]")
    if text != before:
        row.error, row.result = json.loads(text)


def _remove_nameless_versions(
    session: Session, dataset_pk: int, user_ids: Collection[str], ids: Collection[str]
) -> None:
    """Deletes anonymous versions of the users' journeys, which would come back into view."""
    view = loads.view(session, dataset_pk)
    is_covered = loads.is_covered(
        JourneyRow, lambda new: view.shows(new) & new.user_id.in_(user_ids)
    )
    among = (view.shows(JourneyRow), one_of(session, JourneyRow.id, list(ids)))
    statement = delete(JourneyRow).where(*among, JourneyRow.user_id.is_(None), is_covered)
    session.connection().execute(statement)
