"""Clears a deleted dataset away in short transactions, so that other writers get their turn."""

from sqlalchemy import delete

from swanpath.jobs.running import RunningJob
from swanpath.storage import journeys
from swanpath.storage.tables import DatasetRow


def purge(job: RunningJob) -> None:
    more = True
    while more:
        with job.write() as session:
            more = journeys.remove_some(session, job.claim.dataset_pk)
    with job.finish() as session:
        session.execute(delete(DatasetRow).where(DatasetRow.pk == job.claim.dataset_pk))
