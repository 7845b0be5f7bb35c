"""Once a day, applies a dataset's `keep_days` and `undo_days`, in short transactions."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from swanpath.domain.journey import DAY
from swanpath.jobs.registry import Priority, sweep, task
from swanpath.jobs.running import RunningJob
from swanpath.storage import datasets, expiry, loads
from swanpath.storage.database import Database, Now, now
from swanpath.storage.tables import DatasetRow, EventRow, ImportRow, JourneyRow, LoadRow
from swanpath.tasks.cleaning import BULK, bulk_jobs, tidy
from swanpath.tasks.restitching import stitch_now

_IS_DUE = DatasetRow.next_expiry_at <= Now()


@sweep
def start_due_expiries(database: Database) -> None:
    datasets.for_each_due(database, _IS_DUE, start_expiry)


def start_expiry(session: Session, dataset: DatasetRow) -> None:
    """Queues the expiry now and again in a day, if the dataset has a limit on what it keeps."""
    is_wanted = dataset.keep_days is not None or dataset.undo_days is not None
    dataset.next_expiry_at = now(session) + DAY if is_wanted else None
    waiting = [job for job in bulk_jobs(session, dataset.pk) if job.worker is None]
    if is_wanted and not any(job.kind == expire.kind for job in waiting):
        expire.enqueue(session, dataset.pk)


@task("expire", Priority.IMPORT, line=BULK)
def expire(job: RunningJob) -> None:
    with job.database.read() as session:
        dataset, today = session.get_one(DatasetRow, job.claim.dataset_pk), now(session)
    if dataset.undo_days is not None:
        _reclaim(job, today - dataset.undo_days * DAY)
    if dataset.keep_days is not None:
        try:
            _remove_events(job, dataset.keep_days, today - dataset.keep_days * DAY)
            _remove_journeys(job, dataset.keep_days, today - dataset.keep_days * DAY)
            with job.write() as session:
                _still_keeping(session, job, dataset.keep_days)
                expiry.remove_old_platform_lines(
                    session, dataset.pk, today - dataset.keep_days * DAY
                )
        except _RetentionRaised:
            pass
    with job.finish() as session:
        tidy.enqueue(session, dataset.pk)


class _RetentionRaised(Exception):
    """The dataset is to keep its rows for longer than when the job began."""


def _still_keeping(session: Session, job: RunningJob, days: float) -> DatasetRow:
    dataset = session.get_one(DatasetRow, job.claim.dataset_pk)
    if dataset.keep_days is None or dataset.keep_days > days:
        raise _RetentionRaised
    return dataset


def _remove_events(job: RunningJob, days: float, cutoff: float) -> None:
    with job.database.read() as session:
        view = loads.view(session, job.claim.dataset_pk)
    for load_pk in (*view.shown, *view.hidden):
        after = 0
        while True:
            with job.database.read() as session:
                users, after = expiry.users_with_old_events(session, load_pk, cutoff, after)
            if not users:
                break
            with job.write_in_turn() as session:
                dataset = _still_keeping(session, job, days)
                every = [one.pk for one in (dataset, *datasets.stitched_from(session, dataset.pk))]
                if changed := expiry.remove_old_events(session, every, users, cutoff):
                    stitch_now(session, dataset, changed, busy_too=True)


def _remove_journeys(job: RunningJob, days: float, cutoff: float) -> None:
    after = 0
    while True:
        with job.database.read() as session:
            keys = expiry.old_journeys(session, job.claim.dataset_pk, cutoff, after)
        if not keys:
            return
        with job.write_in_turn() as session:
            _still_keeping(session, job, days).revision += 1
            expiry.remove_old_journeys(session, job.claim.dataset_pk, keys, cutoff)
        after = keys[-1]


def _reclaim(job: RunningJob, cutoff: float) -> None:
    """Deletes what the imports from before the cutoff replaced, which only an undo could show."""
    dataset_pk = job.claim.dataset_pk
    with job.database.read() as session:
        view = loads.view(session, dataset_pk)
        query = select(ImportRow.pk, ImportRow.load_pk).where(
            ImportRow.load_pk.in_(view.shown),
            ImportRow.reclaimed_at.is_(None),
            ImportRow.finished_at <= cutoff,
        )
        due = [(pk, load_pk) for pk, load_pk in session.execute(query) if load_pk]
    for import_pk, load_pk in due:
        for table in (EventRow, JourneyRow) if view.overlaps else ():
            after: int | None = 0
            while after is not None:
                with job.write_in_turn() as session:
                    shown = loads.view(session, dataset_pk)
                    count, after = expiry.remove_some_covered(session, shown, table, load_pk, after)
                    session.get_one(ImportRow, import_pk).reclaimed_rows += count
        with job.database.read() as session:
            displaced = expiry.count_rows(session, loads.displaced_by(session, load_pk))
        with job.write() as session:
            session.execute(
                update(LoadRow).filter_by(displaced_by=load_pk).values(displaced_by=None)
            )
            row = session.get_one(ImportRow, import_pk)
            row.reclaimed_rows, row.reclaimed_at = row.reclaimed_rows + displaced, now(session)
