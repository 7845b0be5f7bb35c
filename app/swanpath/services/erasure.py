"""Erasing a person. docs/privacy.md says what that reaches and what it does not."""

import polars as pl
from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.ingest.frames import SLOT
from swanpath.schemas.datasets import Erased
from swanpath.services import people
from swanpath.services.service import Service
from swanpath.storage import (
    change_log,
    datasets,
    erasure,
    experiments,
    index,
    journeys,
    loads,
    upgrading,
)
from swanpath.storage.tables import DatasetRow, ImportRow
from swanpath.tasks import importing, reports, training


def erase(service: Service, dataset_name: str, user_id: str) -> Erased:
    """Erases a person from the dataset, and from those that share its events."""
    with service.database.read() as session:
        dataset = datasets.get(session, dataset_name)
        source = session.get_one(DatasetRow, dataset.events_pk or dataset.pk)
    with service.database.write() as session:
        source = datasets.get(session, str(source.name), lock=True)
        upgrading.require_done(source)
        every = [source, *datasets.stitched_from(session, source.pk)]
        subject = _theirs(session, source.pk, user_id)
        ids = subject.names
        removed = [
            {str(j.id) for j in journeys.stitched_for(session, one.pk, sorted(ids))}
            for one in every
        ]
        erasure.remove_abandoned(session, source.pk)
        given = erasure.remove_journeys(session, source.pk, ids)
        removed[0].update(given["id"])
        slots = index.slots_of(session, source.pk, "person", sorted(subject.ids))
        gone = erasure.remove_events(session, source.pk, subject)
        if len(given) or len(slots) or len(gone):
            datasets.note_new_events(session, source)
        assignments, restarted = 0, []
        for one, journey_ids in zip(every, removed, strict=True):
            assigned = sum(experiments.remove_user(session, one.pk, own) for own in ids)
            one.experiments_revision += bool(assigned)
            reports.forget_user(session, one.pk, pl.concat([given[SLOT], gone[SLOT]]))
            erasure.remove_platform_lines(session, one.pk, ids)
            erasure.drop_orphaned_examples(session, one.pk, journey_ids)
            change_log.tally(session, one, "user.erased")
            assignments += assigned
            restarted += training.restart_trainings(session, one.pk)
        for row in session.scalars(select(ImportRow).filter_by(dataset_pk=source.pk)).all():
            erasure.blank_quotes(row, ids | removed[0])
        erased = Erased(
            events=gone["id"].n_unique(),
            journeys=sum(map(len, removed)),
            ids=len(ids),
            assignments=assignments,
            restarted_models=restarted,
            pending_imports=importing.exclude_from_imports(session, source.pk, subject.ids),
        )
    _remove_spent_files(service, source.pk)
    service.database.empty_log()
    return erased


def _theirs(session: Session, dataset_pk: int, any_id: str) -> erasure.Subject:
    """Returns what to erase for an id. An id that accounts share erases none of those accounts."""
    found, near, _ = people.with_id(session, dataset_pk, any_id)
    found = [one for one in found if not {any_id, any_id.lower()} & one.shared_ids]
    if not found:
        return erasure.Subject({any_id}, {any_id})
    # Where a device has the same id as an account, the account is meant.
    found = [one for one in found if one.user_id == any_id] or found
    names = {one.user_id for one in found}
    others = {id for one in near if one.user_id not in names for id in one.ids | one.shared_ids}
    ids = {any_id}.union(*(one.ids for one in found)) - others
    events = [event for one in found for event in one.events]
    return erasure.Subject(ids, ids | names, {e.id for e in events}, {e.user_id for e in events})


def _remove_spent_files(service: Service, dataset_pk: int) -> None:
    """Deletes the files of ended imports now, since a job for that may wait for hours."""
    more = True
    while more:
        with service.database.write() as session:
            datasets.lock(session, dataset_pk)
            more = loads.remove_a_spent_chunk(session, dataset_pk)
