"""What is kept of a request that had an Idempotency-Key, so that its answer can be given again.

A receipt is written in the transaction that does the work, under the dataset's lock. So neither a
crash nor a duplicate on another server can leave one without the other.
"""

from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.storage.database import Now, upsert
from swanpath.storage.tables import Document, ReceiptRow

_EXPIRED = ReceiptRow.created_at < Now() - limits.RECEIPT_SECONDS


@dataclass(frozen=True)
class Attempt:
    """Digests of the Idempotency-Key, and of what was asked with it."""

    key: str
    request: str


class KeyTaken(InvalidInput):
    def __init__(self) -> None:
        super().__init__(
            "it was used for another request; send a new key with each new request",
            field="Idempotency-Key",
            code="idempotency-key-reused",
        )


def find(session: Session, attempt: Attempt | None) -> Document | None:
    """What was noted when this request was carried out, if it was."""
    if attempt is None:
        return None
    row = session.scalar(select(ReceiptRow).where(ReceiptRow.key == attempt.key, ~_EXPIRED))
    if row is not None and row.request != attempt.request:
        raise KeyTaken
    return None if row is None else row.note


def exists(session: Session, key: str) -> bool:
    return session.get(ReceiptRow, key) is not None


def add(session: Session, attempt: Attempt | None, dataset_pk: int, note: Document) -> None:
    """The note must hold nothing about a person, ids included: erasure does not look here."""
    if attempt is None:
        return
    session.connection().execute(
        delete(ReceiptRow).where(_EXPIRED).filter_by(dataset_pk=dataset_pk)
    )
    values = {
        "request": attempt.request,
        "dataset_pk": dataset_pk,
        "note": note,
        "created_at": Now(),
    }
    insert = upsert(session, ReceiptRow.__table__).values(key=attempt.key, **values)
    statement = insert.on_conflict_do_update(index_elements=["key"], set_=values, where=_EXPIRED)
    if session.scalar(statement.returning(ReceiptRow.key)) is None:
        raise KeyTaken
