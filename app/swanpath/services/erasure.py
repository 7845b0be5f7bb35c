"""Erasing a person. docs/privacy.md says what that reaches and what it does not."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.schemas.datasets import Erased
from swanpath.services import people
from swanpath.services.service import Service
from swanpath.storage import busy_users, change_log, datasets, erasure, experiments, loads
from swanpath.storage.tables import DatasetRow, ImportRow
from swanpath.tasks import importing, reports, restitching, training


def erase(service: Service, dataset_name: str, user_id: str) -> Erased:
    """Erases a person from the dataset, and from those that share its events."""
    with service.database.read() as session:
        dataset = datasets.get(session, dataset_name)
        source = session.get_one(DatasetRow, dataset.events_pk or dataset.pk)
        names = _theirs(session, source.pk, user_id).names
        searches = {source.pk: erasure.search_journeys(session, source.pk, names)}
    with service.database.write() as session:
        source = datasets.get(session, str(source.name), lock=True)
        every = [source, *datasets.stitched_from(session, source.pk)]
        subject = _theirs(session, source.pk, user_id)
        ids = subject.names
        removed = [
            erasure.remove_journeys(session, one.pk, ids, searches.get(one.pk)) for one in every
        ]
        event_count, affected = erasure.remove_events(session, source.pk, subject)
        if affected:
            restitching.stitch_now(session, source, affected, busy_too=True)
        assignments, restarted = 0, []
        for one, journey_ids in zip(every, removed, strict=True):
            assigned = sum(experiments.remove_user(session, one.pk, own) for own in ids)
            one.revision += bool(journey_ids)
            one.experiments_revision += bool(assigned)
            busy_users.replace(session, one.pk, ids, [])
            reports.forget_user(session, one.pk, ids | journey_ids)
            erasure.remove_platform_lines(session, one.pk, ids)
            erasure.drop_orphaned_examples(session, one.pk, journey_ids)
            change_log.tally(session, one, "user.erased")
            assignments += assigned
            restarted += training.restart_trainings(session, one.pk)
        for row in session.scalars(select(ImportRow).filter_by(dataset_pk=source.pk)).all():
            erasure.blank_quotes(row, ids | removed[0])
        erased = Erased(
            events=event_count,
            journeys=sum(map(len, removed)),
            ids=len(ids),
            assignments=assignments,
            restarted_models=restarted,
            pending_imports=importing.exclude_from_imports(session, source.pk, subject.ids),
        )
    _remove_spent_files(service, source.pk)
    return erased


def _theirs(session: Session, dataset_pk: int, any_id: str) -> erasure.Subject:
    """Returns what to erase for an id. An id that accounts share erases none of those accounts."""
    found, near, _ = people.with_id(session, dataset_pk, any_id)
    found = [one for one in found if not {any_id, any_id.lower()} & one.shared_ids]
    if not found:
        return erasure.Subject({any_id}, {any_id}, {})
    # Where a device has the same id as an account, the account is meant.
    found = [one for one in found if one.user_id == any_id] or found
    names = {one.user_id for one in found}
    others = {id for one in near if one.user_id not in names for id in one.ids | one.shared_ids}
    ids = {any_id}.union(*(one.ids for one in found)) - others
    return erasure.Subject(ids, ids | names, {e.id: e.user_id for one in found for e in one.events})


def _remove_spent_files(service: Service, dataset_pk: int) -> None:
    """Deletes the files of ended imports now, since a job for that may wait for hours."""
    more = True
    while more:
        with service.database.write() as session:
            datasets.lock(session, dataset_pk)
            more = loads.remove_a_spent_chunk(session, dataset_pk)
