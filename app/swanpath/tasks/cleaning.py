"""Clears rows away in short transactions, so that other writers get their turn."""

from sqlalchemy import delete, update

from swanpath.jobs import queue
from swanpath.jobs.running import RunningJob
from swanpath.storage import loads
from swanpath.storage.tables import DatasetRow, LoadRow, StaleUserRow


def tidy(job: RunningJob) -> None:
    """What imports leave behind: their files, and rows that are replaced, undone or unshown."""
    _remove_unseen(job)
    with job.finish() as session:
        if not queue.bulk_jobs(session, job.claim.dataset_pk):
            session.execute(delete(StaleUserRow).filter_by(dataset_pk=job.claim.dataset_pk))


def purge(job: RunningJob) -> None:
    """A deleted dataset."""
    with job.write() as session:
        own = update(LoadRow).filter_by(dataset_pk=job.claim.dataset_pk)
        session.execute(own.values(published=False, displaced_by=None))
    _remove_unseen(job)
    with job.finish() as session:
        session.execute(delete(DatasetRow).where(DatasetRow.pk == job.claim.dataset_pk))


def _remove_unseen(job: RunningJob) -> None:
    more = True
    while more:
        with job.write_in_turn() as session:
            more = loads.remove_some_unseen(session, job.claim.dataset_pk)
