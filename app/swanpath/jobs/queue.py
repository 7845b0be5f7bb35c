"""The queue of jobs. SQL is the record; a message or a poll only prompts a claim."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, and_, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased

from swanpath.domain.training import UNFINISHED
from swanpath.runtime import logs
from swanpath.storage import datasets, imports, models
from swanpath.storage.database import Database, Now
from swanpath.storage.tables import ImportRow, JobRow, ModelRow

log = logging.getLogger(__name__)

JobKind = Literal["prepare", "train", "finish", "import", "undo", "restitch", "tidy", "purge"]

MOST_FAILURES = 3

# A dataset's jobs of these kinds run one at a time, in the order in which they were asked for.
_BULK: tuple[JobKind, ...] = ("import", "undo", "restitch")

_WAITING = JobRow.worker.is_(None)
_earlier = aliased(JobRow)
_IS_BEHIND_ANOTHER = JobRow.kind.in_(_BULK) & exists().where(
    _earlier.dataset_pk == JobRow.dataset_pk, _earlier.kind.in_(_BULK), _earlier.pk < JobRow.pk
)
_MAY_START = _WAITING & ~_IS_BEHIND_ANOTHER


class LeaseLost(Exception):
    """The job was cancelled or handed to another worker, so its results must be dropped."""


@dataclass(frozen=True)
class Claim:
    pk: int
    attempt: int
    worker: str
    kind: str
    dataset_pk: int
    model_pk: int | None
    import_pk: int | None
    arguments: dict[str, Any]

    @property
    def is_held(self) -> ColumnElement[bool]:
        return and_(JobRow.pk == self.pk, JobRow.attempt == self.attempt, ~_WAITING)


@dataclass(frozen=True)
class Backlog:
    kind: str
    is_waiting: bool
    jobs: int
    oldest_age: float


def worker_name(process_id: int | None = None) -> str:
    return f"{socket.gethostname()}:{process_id or os.getpid()}"


def enqueue(
    session: Session,
    kind: JobKind,
    dataset_pk: int,
    model_pk: int | None = None,
    import_pk: int | None = None,
    **arguments: Any,
) -> JobRow:
    job = JobRow(
        kind=kind,
        dataset_pk=dataset_pk,
        model_pk=model_pk,
        import_pk=import_pk,
        arguments=arguments,
    )
    session.add(job)
    session.flush()
    return job


def bulk_jobs(session: Session, dataset_pk: int) -> list[JobRow]:
    query = select(JobRow).where(JobRow.dataset_pk == dataset_pk, JobRow.kind.in_(_BULK))
    return list(session.scalars(query.order_by(JobRow.pk)))


def waiting(database: Database, most: int) -> list[int]:
    with database.read() as session:
        query = select(JobRow.pk).where(_MAY_START).order_by(JobRow.pk).limit(most)
        return list(session.scalars(query))


def backlog(database: Database) -> list[Backlog]:
    query = select(JobRow.kind, _WAITING, func.count(), Now() - func.min(JobRow.created_at))
    with database.read() as session:
        return [Backlog(*row) for row in session.execute(query.group_by(JobRow.kind, _WAITING))]


def is_training(database: Database) -> bool:
    with database.read() as session:
        return (
            session.scalar(select(JobRow.pk).where(JobRow.model_pk.is_not(None)).limit(1))
            is not None
        )


def due_for_publishing(database: Database, again_after: float) -> list[int]:
    """A broker may lose a message, so a job that still waits is announced again."""
    due = or_(JobRow.published_at.is_(None), JobRow.published_at < Now() - again_after)
    with database.read() as session:
        return list(session.scalars(select(JobRow.pk).where(_MAY_START, due).order_by(JobRow.pk)))


def mark_published(database: Database, job_pk: int) -> None:
    with database.write() as session:
        session.execute(update(JobRow).where(JobRow.pk == job_pk).values(published_at=Now()))


def claim(database: Database, job_pk: int, lease_seconds: float) -> Claim | None:
    """Take the job, unless it is gone or another worker has it."""
    with _locked(database, job_pk, _MAY_START) as (session, job):
        if job is None:
            return None
        if job.model_pk is not None:
            session.get_one(ModelRow, job.model_pk).status = "running"
        if job.kind == "import":
            session.get_one(ImportRow, job.import_pk).status = "running"
        return hold(job, lease_seconds)


def hold(job: JobRow, lease_seconds: float) -> Claim:
    job.attempt += 1
    job.worker = worker_name()
    job.lease_ends_at = Now() + lease_seconds
    owners = (job.dataset_pk, job.model_pk, job.import_pk)
    return Claim(job.pk, job.attempt, job.worker, job.kind, *owners, job.arguments)


def release(database: Database, held: Claim) -> None:
    """Let any worker have the job."""
    _take_back_all(database, held.is_held, reason=None)


def renew(database: Database, held: Claim, lease_seconds: float) -> bool:
    statement = update(JobRow).where(held.is_held).values(lease_ends_at=Now() + lease_seconds)
    with database.write() as session:
        return session.execute(statement.returning(JobRow.pk)).first() is not None


@contextmanager
def fenced(database: Database, held: Claim) -> Iterator[Session]:
    """A transaction that opens only while the claim is still the current one."""
    with _locked(database, held.pk, held.is_held) as (session, job):
        if job is None:
            raise LeaseLost
        yield session


def fail(database: Database, held: Claim, reason: str, *, retry: bool) -> None:
    with _locked(database, held.pk, held.is_held) as (session, job):
        if job is not None:
            _take_back(session, job, reason, retry=retry)


def take_back_expired(database: Database) -> None:
    reason = "its worker stopped responding, perhaps for lack of memory"
    _take_back_all(database, JobRow.lease_ends_at < Now(), reason)


def take_back_from(database: Database, worker: str, reason: str | None) -> None:
    """For a worker known to have ended. With no reason it was stopped, which is no failure."""
    _take_back_all(database, JobRow.worker == worker, reason)


def _take_back_all(database: Database, condition: ColumnElement[bool], reason: str | None) -> None:
    with database.read() as session:
        keys = list(session.scalars(select(JobRow.pk).where(condition)))
    for job_pk in keys:
        with _locked(database, job_pk, condition) as (session, job):
            if job is not None:
                if reason is not None:
                    log.warning("Job taken back: %s", reason, extra=logs.fields(job=job_pk))
                _take_back(session, job, reason, retry=True)


def _take_back(session: Session, job: JobRow, reason: str | None, *, retry: bool) -> None:
    failures = job.failures + (reason is not None)
    if retry and failures < MOST_FAILURES:
        job.failures = failures
        job.worker = job.lease_ends_at = job.published_at = None
        return
    error = f"The {job.kind} step failed {failures} times: {reason}" if retry else reason
    if retry:
        log.error("Job given up", extra=logs.fields(job=job.pk, kind=job.kind))
    if job.model_pk is not None:
        models.end_training(session, session.get_one(ModelRow, job.model_pk), "failed", error)
        return
    if job.kind in _BULK:
        enqueue(session, "tidy", job.dataset_pk)
    if job.import_pk is None:
        session.delete(job)
    else:
        row = session.get_one(ImportRow, job.import_pk)
        # An import that could not be undone is still in effect.
        imports.end(session, row, "failed" if row.status in UNFINISHED else row.status, error)


@contextmanager
def _locked(
    database: Database, job_pk: int, condition: ColumnElement[bool]
) -> Iterator[tuple[Session, JobRow | None]]:
    """The job under its dataset's lock, if it meets the condition once that lock is held."""
    with database.write() as session:
        dataset_pk = session.scalar(select(JobRow.dataset_pk).where(JobRow.pk == job_pk))
        if dataset_pk is not None:
            datasets.lock(session, dataset_pk)
        query = select(JobRow).where(JobRow.pk == job_pk, condition)
        yield session, session.scalar(query.with_for_update())
