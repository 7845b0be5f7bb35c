"""The people of a dataset who have very many events, and those who cannot be people."""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, func, insert, select, update
from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.ingest.stitching import BusyUser
from swanpath.storage.database import Now, run_for
from swanpath.storage.tables import BusyUserRow, DatasetRow

# The wait before a job stitches them again. A user who never stops then takes a small share of one
# core, however many events they have.
_SECONDS_PER_EVENT = 1e-4


def among(session: Session, dataset_pk: int, user_ids: Sequence[str]) -> dict[str, int]:
    """Returns those of the users who are busy, with their numbers of events."""
    query = select(BusyUserRow.user_id, BusyUserRow.events).filter_by(dataset_pk=dataset_pk)
    return dict(run_for(session, query, BusyUserRow.user_id, user_ids))


def replace(
    session: Session, dataset_pk: int, old: Collection[str] | None, new: Collection[BusyUser]
) -> None:
    """Replaces the rows of the `old` users, or of everyone if that is None, with the `new`."""
    own = delete(BusyUserRow).filter_by(dataset_pk=dataset_pk)
    if old is None:
        session.connection().execute(own)
    run_for(session, own, BusyUserRow.user_id, [*(old or ()), *(one.user_id for one in new)])
    if new:
        rows = [one._asdict() | {"dataset_pk": dataset_pk} for one in new]
        session.connection().execute(insert(BusyUserRow), rows)


def put_off(session: Session, dataset_pk: int, user_ids: Sequence[str]) -> None:
    """Marks the users as due to be stitched by a job."""
    due_at = func.coalesce(BusyUserRow.due_at, Now() + BusyUserRow.events * _SECONDS_PER_EVENT)
    revision = session.get_one(DatasetRow, dataset_pk).revision
    own = update(BusyUserRow).filter_by(dataset_pk=dataset_pk)
    run_for(session, own.values(due_at=due_at, revision=revision), BusyUserRow.user_id, user_ids)


def waiting(session: Session, dataset_pk: int) -> dict[str, int | None]:
    """Returns the users who were put off, each with the revision of their latest change."""
    query = select(BusyUserRow.user_id, BusyUserRow.revision).filter_by(dataset_pk=dataset_pk)
    return dict(session.execute(query.where(BusyUserRow.due_at.is_not(None))).all())


def bots(session: Session, dataset_pk: int, after: int, size: int) -> Sequence[BusyUserRow]:
    """Returns a page of bots, the busiest first, that skips the first `after`."""
    query = select(BusyUserRow).filter_by(dataset_pk=dataset_pk, is_bot=True)
    query = query.order_by(BusyUserRow.events.desc(), BusyUserRow.user_id)
    return session.scalars(query.offset(after).limit(size)).all()


def count_bots(session: Session, dataset_pk: int) -> tuple[int, int]:
    """Returns the number of bots, and of their events."""
    query = select(func.count(), func.coalesce(func.sum(BusyUserRow.events), 0))
    own = (BusyUserRow.dataset_pk == dataset_pk, BusyUserRow.is_bot)
    users, events = session.execute(query.where(*own)).one()
    return users, int(events)


def warnings(session: Session, dataset: DatasetRow) -> list[str]:
    """Returns the warning about bots that every report carries, if there are any."""
    users, events = count_bots(session, dataset.pk)
    if not users:
        return []
    limit = " or ".join(
        f"{most:,} in {days} day{'s' * (days > 1)}" for days, most in limits.HUMAN_TOUCHES.items()
    )
    fate = "are left out" if dataset.leave_out_bots else "count, unless you set `leave_out_bots`"
    return [
        f"Users with more touches than a person has (over {limit}): {users:,}. "
        f"Their {events:,} events {fate}."
    ]
