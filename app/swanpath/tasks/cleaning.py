"""Clears rows away in short transactions, so that other writers get their turn."""

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from swanpath.jobs import queue
from swanpath.jobs.execution import execute
from swanpath.jobs.registry import Priority, task
from swanpath.jobs.running import RunningJob
from swanpath.runtime.settings import Settings
from swanpath.storage import loads, partitions
from swanpath.storage.database import Database
from swanpath.storage.tables import DatasetRow, JobRow, LoadRow, StaleUserRow

# The line of the jobs that stage loads, which `tidy` clears up after.
BULK = "bulk"


def bulk_jobs(session: Session, dataset_pk: int) -> list[JobRow]:
    return queue.in_line(session, dataset_pk, BULK)


@task("tidy", Priority.TRAINING)
def tidy(job: RunningJob) -> None:
    """Deletes imports' files, and the rows that were replaced, undone or never published."""
    _remove_unseen(job)
    with job.finish() as session:
        if not bulk_jobs(session, job.claim.dataset_pk):
            session.execute(delete(StaleUserRow).filter_by(dataset_pk=job.claim.dataset_pk))


@task("purge", Priority.TRAINING)
def purge(job: RunningJob) -> None:
    """Removes all rows of a deleted dataset."""
    with job.write() as session:
        own = update(LoadRow).filter_by(dataset_pk=job.claim.dataset_pk)
        session.execute(own.values(published=False, displaced_by=None))
    _remove_unseen(job)
    with job.database.read() as session:
        stored = partitions.keys_of(session, job.claim.dataset_pk)
    for partition_pk in stored:
        with job.write_in_turn() as session:
            partitions.remove(session, [partition_pk])
    with job.finish() as session:
        session.execute(delete(DatasetRow).where(DatasetRow.pk == job.claim.dataset_pk))


def clean_now(database: Database, settings: Settings) -> None:
    """Runs the waiting clean-ups, for a command that has no server to run them later."""
    with database.read() as session:
        due = session.scalars(select(JobRow.pk).where(JobRow.kind.in_([tidy.kind, purge.kind])))
        keys = due.all()
    for job_pk in keys:
        execute(database, settings, job_pk)


def _remove_unseen(job: RunningJob) -> None:
    more = True
    while more:
        with job.write_in_turn() as session:
            more = loads.remove_some_unseen(session, job.claim.dataset_pk)
