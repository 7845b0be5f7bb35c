"""Snapshots in chunks: both databases cap a value near 1 GB, and short writes block no one."""

from collections.abc import Iterator

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from swanpath.storage.tables import SnapshotChunkRow

_CHUNK_BYTES = 4 * 1024 * 1024


def chunks(model_pk: int, data: bytes) -> Iterator[SnapshotChunkRow]:
    for number, start in enumerate(range(0, len(data), _CHUNK_BYTES)):
        yield SnapshotChunkRow(
            model_pk=model_pk, number=number, data=data[start : start + _CHUNK_BYTES]
        )


def clear(session: Session, model_pk: int) -> None:
    session.execute(delete(SnapshotChunkRow).where(SnapshotChunkRow.model_pk == model_pk))


def read(session: Session, model_pk: int) -> bytes:
    query = select(SnapshotChunkRow.data).where(SnapshotChunkRow.model_pk == model_pk)
    return b"".join(session.scalars(query.order_by(SnapshotChunkRow.number)))
