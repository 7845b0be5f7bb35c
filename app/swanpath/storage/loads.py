"""Loads, which of them a dataset shows, and deleting those that no one can see any more."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, and_, delete, exists, select, true, update
from sqlalchemy.orm import Session, aliased

from swanpath.domain.training import UNFINISHED
from swanpath.storage.database import run_for
from swanpath.storage.tables import (
    EventRow,
    ImportRow,
    JobRow,
    JourneyRow,
    LinkRow,
    LoadRow,
    UploadChunkRow,
)

LoadKind = Literal["posted", "imported", "stitched"]

_ROWS_AT_ONCE = 5_000


@dataclass(frozen=True)
class LoadChange:
    """The loads that one flip will show and hide."""

    show: Collection[int] = ()
    hide: Collection[int] = ()
    hide_all: bool = False


@dataclass(frozen=True)
class View:
    """Good for one transaction."""

    dataset_pk: int
    shown: list[int]
    hidden: list[int]
    # Whether two of the shown loads can have a journey with the same id.
    overlaps: bool

    def shows(self, table: Any) -> ColumnElement[bool]:
        # "Not hidden" rather than "shown" keeps the planners off the index of loads.
        is_shown = table.load_pk.not_in(self.hidden) if self.hidden else true()
        return and_(table.dataset_pk == self.dataset_pk, is_shown)


def view(session: Session, dataset_pk: int, after: LoadChange | None = None) -> View:
    """What the dataset shows now, or will show after the change."""
    change = after or LoadChange()
    query = select(LoadRow.pk, LoadRow.kind, LoadRow.published).filter_by(dataset_pk=dataset_pk)
    shown, hidden, given = [], [], 0
    for pk, kind, published in session.execute(query):
        if pk in change.show or (published and not change.hide_all and pk not in change.hide):
            shown.append(pk)
            given += kind != "stitched"
        else:
            hidden.append(pk)
    return View(dataset_pk, shown, hidden, overlaps=given > 1)


def is_covered(table: Any, counts: Callable[[Any], ColumnElement[bool]]) -> ColumnElement[bool]:
    """Returns the condition that a newer row which `counts` has the same id."""
    newer = aliased(table)
    # The sum keeps the planners on the index of ids.
    return exists().where(counts(newer), newer.id == table.id, newer.pk + 0 > table.pk)


def live(session: Session, dataset_pk: int, kind: LoadKind) -> int:
    """The published load that requests write to."""
    query = select(LoadRow.pk).filter_by(dataset_pk=dataset_pk, kind=kind, published=True)
    found = session.scalar(query.order_by(LoadRow.pk.desc()).limit(1))
    return found or _add(session, LoadRow(dataset_pk=dataset_pk, kind=kind, published=True))


def staged(session: Session, dataset_pk: int, kind: LoadKind, job_pk: int) -> int:
    return _add(session, LoadRow(dataset_pk=dataset_pk, kind=kind, published=False, job_pk=job_pk))


def touch_fields(session: Session, keys: Collection[int]) -> dict[int, Any]:
    query = select(LoadRow.pk, LoadRow.touch_fields).where(LoadRow.pk.in_(keys))
    return dict(session.execute(query).all())


def displaced_by(session: Session, load_pk: int) -> list[int]:
    return list(session.scalars(select(LoadRow.pk).filter_by(displaced_by=load_pk)))


def displace_all(session: Session, dataset_pk: int, by: int) -> bool:
    """Hide all that is shown, and say if any is kept. It is, until the next time, unless it can
    be stitched again."""
    own = update(LoadRow).where(LoadRow.dataset_pk == dataset_pk)
    session.execute(own.values(displaced_by=None))
    session.execute(
        own.where(LoadRow.published, LoadRow.kind != "stitched").values(displaced_by=by)
    )
    session.execute(own.values(published=False))
    return bool(displaced_by(session, by))


def set_published(session: Session, keys: Collection[int], published: bool) -> None:
    values = {"published": published, "displaced_by": None, "job_pk": None}
    session.execute(update(LoadRow).where(LoadRow.pk.in_(keys)).values(values))


def _add(session: Session, load: LoadRow) -> int:
    session.add(load)
    session.flush()
    return load.pk


def remove_some_unseen(session: Session, dataset_pk: int) -> bool:
    """Deletes some rows that no one can see. Returns False once none is left."""
    own = select(LoadRow.pk).where(LoadRow.dataset_pk == dataset_pk)
    is_staged = exists().where(JobRow.pk == LoadRow.job_pk)
    unwanted = own.where(~LoadRow.published, LoadRow.displaced_by.is_(None), ~is_staged)
    for load_pk in session.scalars(unwanted.limit(1)).all():
        tables = (JourneyRow, EventRow, LinkRow)
        if not any(_remove_rows(session, one, one.load_pk == load_pk) for one in tables):
            session.execute(delete(LoadRow).where(LoadRow.pk == load_pk))
        return True

    stitchings = session.scalars(own.where(LoadRow.published, LoadRow.kind == "stitched")).all()
    if stitchings and _remove_rows(session, JourneyRow, JourneyRow.retired_by.in_(stitchings)):
        return True
    is_empty = ~exists().where(JourneyRow.load_pk == LoadRow.pk)
    session.execute(delete(LoadRow).where(LoadRow.pk.in_(stitchings), is_empty))
    return remove_a_spent_chunk(session, dataset_pk)


def _remove_rows(session: Session, table: Any, condition: ColumnElement[bool]) -> bool:
    keys = session.scalars(select(table.pk).where(condition).limit(_ROWS_AT_ONCE)).all()
    run_for(session, delete(table), table.pk, keys)
    return bool(keys)


def remove_a_spent_chunk(session: Session, dataset_pk: int) -> bool:
    """Of a file whose import has ended. False once there is none."""
    is_needed = exists().where(
        ImportRow.pk == UploadChunkRow.import_pk, ImportRow.status.in_(UNFINISHED)
    )
    query = select(UploadChunkRow.import_pk, UploadChunkRow.number).filter_by(dataset_pk=dataset_pk)
    key = session.execute(query.where(~is_needed).limit(1)).first()
    if key is not None:
        session.execute(delete(UploadChunkRow).filter_by(dataset_pk=dataset_pk, **key._mapping))
    return key is not None
