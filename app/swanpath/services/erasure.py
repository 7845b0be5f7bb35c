"""Erasing a user. docs/privacy.md says what that reaches and what it does not."""

from sqlalchemy import select

from swanpath.schemas.datasets import Erased
from swanpath.services import events
from swanpath.services.service import Service
from swanpath.storage import datasets, erasure, experiments, loads
from swanpath.storage.tables import ImportRow
from swanpath.tasks import importing, reports, training


def erase(service: Service, dataset_name: str, user_id: str) -> Erased:
    with service.database.read() as session:
        dataset_pk = datasets.get(session, dataset_name).pk
        search = erasure.search_journeys(session, dataset_pk, user_id)
    with service.database.write() as session:
        dataset = datasets.get(session, dataset_name, lock=True)
        if dataset.pk != dataset_pk:
            search = erasure.search_journeys(session, dataset.pk, user_id)
        journey_ids = erasure.remove_journeys(session, dataset.pk, user_id, search)
        event_count, affected = erasure.remove_events(session, dataset.pk, user_id)
        if affected:
            events.stitch(session, dataset, affected)
        dataset.revision += bool(journey_ids)
        assignments = experiments.remove_user(session, dataset.pk, user_id)
        dataset.experiments_revision += bool(assignments)
        reports.forget_user(session, dataset.pk, {user_id, *journey_ids})
        erasure.drop_orphaned_examples(session, dataset.pk, journey_ids)
        for row in session.scalars(select(ImportRow).filter_by(dataset_pk=dataset.pk)).all():
            erasure.blank_quotes(row, {user_id, *journey_ids})
        erased = Erased(
            events=event_count,
            journeys=len(journey_ids),
            assignments=assignments,
            restarted_models=training.restart_trainings(session, dataset.pk),
            pending_imports=importing.exclude_from_imports(session, dataset.pk, user_id),
        )
    _remove_spent_files(service, dataset.pk)
    return erased


def _remove_spent_files(service: Service, dataset_pk: int) -> None:
    """A job would do it too, but that may be waiting behind hours of training."""
    more = True
    while more:
        with service.database.write() as session:
            datasets.lock(session, dataset_pk)
            more = loads.remove_a_spent_chunk(session, dataset_pk)
