"""Which key changed what, and when. An entry is written in the transaction that it tells of."""

import time
from dataclasses import asdict

from sqlalchemy import bindparam, delete, insert, select, update
from sqlalchemy.orm import Session

from swanpath.domain import keys
from swanpath.domain.journey import DAY
from swanpath.storage.database import Now
from swanpath.storage.tables import DatasetRow, LoggedRow

_DELETED = "dataset.deleted"
_WHO = ("dataset", "action", "key_name", "key_id", "through")
# Built once, since every post of an event runs it.
_ONCE_MORE = (
    update(LoggedRow)
    .where(
        LoggedRow.dataset == bindparam("own_dataset"),
        LoggedRow.action == bindparam("own_action"),
        LoggedRow.first_at > bindparam("since"),
        *(getattr(LoggedRow, n).is_not_distinct_from(bindparam(f"own_{n}")) for n in _WHO[2:]),
    )
    .values(times=LoggedRow.times + 1, last_at=Now())
)


def record(session: Session, dataset: DatasetRow, action: str, subject: str | None = None) -> None:
    """Erasure does not reach the log, so `subject` may hold nothing of a journey or a user."""
    entry = _entry(dataset, action) | {"subject": subject}
    session.connection().execute(insert(LoggedRow), entry)


def tally(session: Session, dataset: DatasetRow, action: str) -> None:
    """For writes that come often: one key's share an entry for a day. The dataset is locked."""
    own = {f"own_{name}": value for name, value in _entry(dataset, action).items()}
    if not session.connection().execute(_ONCE_MORE, own | {"since": time.time() - DAY}).rowcount:
        record(session, dataset, action)


def close(session: Session, dataset: DatasetRow) -> None:
    """For a dataset that is being deleted. Only who deleted it stays, under its name."""
    own = (LoggedRow.dataset == dataset.name, LoggedRow.action != _DELETED)
    session.execute(delete(LoggedRow).where(*own))
    record(session, dataset, _DELETED)


def page(session: Session, dataset_name: str, before: int | None, size: int) -> list[LoggedRow]:
    """The newest first."""
    query = select(LoggedRow).filter_by(dataset=dataset_name)
    if before is not None:
        query = query.where(LoggedRow.pk < before)
    return list(session.scalars(query.order_by(LoggedRow.pk.desc()).limit(size)))


def _entry(dataset: DatasetRow, action: str) -> dict[str, object]:
    return {"dataset": dataset.name, "action": action, **asdict(keys.caller.get())}
