"""The numbered shares of a job's work, which the job and its helpers take one at a time.

A share's row is deleted once it is done. Taking one locks only that row, and not the dataset.
"""

from sqlalchemy import ColumnElement, and_, delete, exists, insert, select, update
from sqlalchemy.orm import Session

from swanpath.jobs.leases import Claim
from swanpath.storage.database import Database
from swanpath.storage.tables import JobRow, ShareRow


def offer(session: Session, job_pk: int, count: int) -> None:
    rows = [{"job_pk": job_pk, "number": number} for number in range(count)]
    session.connection().execute(insert(ShareRow), rows)


def withdraw(session: Session, job_pk: int) -> None:
    """Deletes the job's shares and its helpers, which can then store nothing more."""
    session.execute(delete(JobRow).filter_by(parent_pk=job_pk))
    session.execute(delete(ShareRow).filter_by(job_pk=job_pk))


def take(database: Database, held: Claim, done: int | None, backwards: bool = False) -> int | None:
    """Marks one share as done, and returns the next that no one has taken, if there is one."""
    free = select(ShareRow.number).where(_open_to(held), ShareRow.holder_pk.is_(None))
    order = ShareRow.number.desc() if backwards else ShareRow.number.asc()
    first = free.order_by(order).limit(1).with_for_update(skip_locked=True)
    with database.write() as session:
        if done is not None:
            mark_done(session, held, done)
        if (number := session.scalar(first)) is not None:
            taken = update(ShareRow).where(_open_to(held), ShareRow.number == number)
            return session.connection().scalar(
                taken.values(holder_pk=held.pk).returning(ShareRow.number)
            )
    return None


def mark_done(session: Session, held: Claim, number: int) -> None:
    session.connection().execute(delete(ShareRow).where(_open_to(held), ShareRow.number == number))


def unfinished(database: Database, job_pk: int) -> dict[int, bool]:
    """Returns the shares that are not done, each with whether it was left by a helper that died."""
    is_left = ShareRow.holder_pk.is_not(None) & ~exists().where(JobRow.pk == ShareRow.holder_pk)
    query = select(ShareRow.number, is_left).where(ShareRow.job_pk == job_pk)
    with database.read() as session:
        return dict(session.execute(query.order_by(ShareRow.number)).all())


def held_by_helpers(database: Database, job_pk: int) -> list[int]:
    query = select(ShareRow.number).where(ShareRow.job_pk == job_pk, ShareRow.holder_pk != job_pk)
    with database.read() as session:
        return list(session.scalars(query.order_by(ShareRow.number)))


def _open_to(held: Claim) -> ColumnElement[bool]:
    """The shares of a later attempt have the same key, so the claim must still be held."""
    return and_(ShareRow.job_pk == (held.parent_pk or held.pk), exists().where(held.is_held))
