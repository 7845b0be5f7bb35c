"""What an import and its helpers send each other about a batch of rows.

Parcels name people. They are kept among the chunks of the import's file, under numbers below zero,
so that whatever deletes the file deletes them too.
"""

from enum import IntEnum

from sqlalchemy import ColumnElement, and_, delete, insert, select
from sqlalchemy.orm import Session

from swanpath.storage.tables import UploadChunkRow


class Kind(IntEnum):
    READ_ROWS = 1
    OUTCOME = 2
    ENTRIES = 3
    UNPLACED_ROWS = 4


class Parcels:
    def __init__(self, dataset_pk: int, import_pk: int | None) -> None:
        self._owners = {"dataset_pk": dataset_pk, "import_pk": import_pk}
        self._are_own = and_(
            UploadChunkRow.dataset_pk == dataset_pk, UploadChunkRow.import_pk == import_pk
        )

    def put(self, session: Session, batch: int, kind: Kind, data: bytes) -> None:
        values = self._owners | {"number": _number(batch, kind), "data": data}
        session.connection().execute(insert(UploadChunkRow), values)

    def get(self, session: Session, batch: int, kind: Kind) -> bytes | None:
        return session.scalar(select(UploadChunkRow.data).where(self._are(batch, kind)))

    def remove(self, session: Session, batch: int, *kinds: Kind) -> None:
        session.connection().execute(delete(UploadChunkRow).where(self._are(batch, *kinds)))

    def remove_all(self, session: Session) -> None:
        statement = delete(UploadChunkRow).where(self._are_own, UploadChunkRow.number < 0)
        session.connection().execute(statement)

    def _are(self, batch: int, *kinds: Kind) -> ColumnElement[bool]:
        return self._are_own & UploadChunkRow.number.in_([_number(batch, one) for one in kinds])


def _number(batch: int, kind: Kind) -> int:
    return -(batch * len(Kind) + kind)
