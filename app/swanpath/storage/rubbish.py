"""Deletes what no one can see any more, as much at a time as suits a short transaction."""

from typing import Any

from sqlalchemy import ColumnElement, delete, exists, select
from sqlalchemy.orm import Session

from swanpath.domain.training import UNFINISHED
from swanpath.storage.database import one_of
from swanpath.storage.tables import (
    EventRow,
    ImportRow,
    JobRow,
    JourneyRow,
    SourceRow,
    UploadChunkRow,
)

_ROWS_AT_ONCE = 5_000


def remove_some(session: Session, dataset_pk: int) -> bool:
    """False once nothing is left."""
    own = select(SourceRow.pk).where(SourceRow.dataset_pk == dataset_pk)
    is_staged = exists().where(JobRow.pk == SourceRow.job_pk)
    unwanted = own.where(~SourceRow.published, SourceRow.displaced_by.is_(None), ~is_staged)
    for source_pk in session.scalars(unwanted.limit(1)).all():
        if not (
            _remove_rows(session, JourneyRow, JourneyRow.source_pk == source_pk)
            or _remove_rows(session, EventRow, EventRow.source_pk == source_pk)
        ):
            session.execute(delete(SourceRow).where(SourceRow.pk == source_pk))
        return True

    stitchings = session.scalars(own.where(SourceRow.published, SourceRow.kind == "stitched")).all()
    if stitchings and _remove_rows(session, JourneyRow, JourneyRow.retired_by.in_(stitchings)):
        return True
    is_empty = ~exists().where(JourneyRow.source_pk == SourceRow.pk)
    session.execute(delete(SourceRow).where(SourceRow.pk.in_(stitchings), is_empty))
    return remove_a_chunk(session, dataset_pk)


def _remove_rows(session: Session, table: Any, condition: ColumnElement[bool]) -> bool:
    keys = session.scalars(select(table.pk).where(condition).limit(_ROWS_AT_ONCE)).all()
    if keys:
        session.connection().execute(delete(table).where(one_of(session, table.pk, keys)))
    return bool(keys)


def remove_a_chunk(session: Session, dataset_pk: int) -> bool:
    """Of a file whose import has ended. False once there is none."""
    is_needed = exists().where(
        ImportRow.pk == UploadChunkRow.import_pk, ImportRow.status.in_(UNFINISHED)
    )
    query = select(UploadChunkRow.import_pk, UploadChunkRow.number).filter_by(dataset_pk=dataset_pk)
    key = session.execute(query.where(~is_needed).limit(1)).first()
    if key is not None:
        session.execute(delete(UploadChunkRow).filter_by(dataset_pk=dataset_pk, **key._mapping))
    return key is not None
