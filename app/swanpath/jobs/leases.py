"""A worker's claim on a job: its renewal, and the writes that only its holder may make."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, and_, select, update
from sqlalchemy.orm import Session

from swanpath.storage import datasets
from swanpath.storage.database import Database, Now
from swanpath.storage.tables import JobRow

WAITING = JobRow.worker.is_(None)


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
    # The job that this one helps.
    parent_pk: int | None = None

    @property
    def is_held(self) -> ColumnElement[bool]:
        return and_(JobRow.pk == self.pk, JobRow.attempt == self.attempt, ~WAITING)


def renew(database: Database, held: Claim, lease_seconds: float) -> bool:
    statement = update(JobRow).where(held.is_held).values(lease_ends_at=Now() + lease_seconds)
    with database.write() as session:
        return session.execute(statement.returning(JobRow.pk)).first() is not None


@contextmanager
def fenced(database: Database, held: Claim) -> Iterator[Session]:
    """Yields a transaction that opens only while the claim is still the current one."""
    with locked(database, held.pk, held.is_held) as (session, job):
        if job is None:
            raise LeaseLost
        yield session


@contextmanager
def locked(
    database: Database, job_pk: int, condition: ColumnElement[bool]
) -> Iterator[tuple[Session, JobRow | None]]:
    """Locks the job's dataset, and yields the job if it then meets the condition."""
    with database.write() as session:
        dataset_pk = session.scalar(select(JobRow.dataset_pk).where(JobRow.pk == job_pk))
        if dataset_pk is not None:
            datasets.lock(session, dataset_pk)
        query = select(JobRow).where(JobRow.pk == job_pk, condition)
        yield session, session.scalar(query.with_for_update())
