"""Sources, and which of them a dataset shows."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, and_, select, true, update
from sqlalchemy.orm import Session

from swanpath.storage.tables import SourceRow

SourceKind = Literal["posted", "imported", "stitched"]


@dataclass(frozen=True)
class Change:
    """The sources that one flip will show and hide."""

    show: Collection[int] = ()
    hide: Collection[int] = ()
    hide_all: bool = False


@dataclass(frozen=True)
class View:
    """Good for one transaction."""

    dataset_pk: int
    shown: list[int]
    hidden: list[int]
    # Whether two of the shown sources can have a journey with the same id.
    overlaps: bool

    def shows(self, table: Any) -> ColumnElement[bool]:
        # "Not hidden" rather than "shown" keeps the planners off the index of sources.
        is_shown = table.source_pk.not_in(self.hidden) if self.hidden else true()
        return and_(table.dataset_pk == self.dataset_pk, is_shown)


def view(session: Session, dataset_pk: int, after: Change | None = None) -> View:
    """What the dataset shows now, or will show after the change."""
    change = after or Change()
    query = select(SourceRow.pk, SourceRow.kind, SourceRow.published).filter_by(
        dataset_pk=dataset_pk
    )
    shown, hidden, given = [], [], 0
    for pk, kind, published in session.execute(query):
        if pk in change.show or (published and not change.hide_all and pk not in change.hide):
            shown.append(pk)
            given += kind != "stitched"
        else:
            hidden.append(pk)
    return View(dataset_pk, shown, hidden, overlaps=given > 1)


def live(session: Session, dataset_pk: int, kind: SourceKind) -> int:
    """The published source that requests write to."""
    query = select(SourceRow.pk).filter_by(dataset_pk=dataset_pk, kind=kind, published=True)
    found = session.scalar(query.order_by(SourceRow.pk.desc()).limit(1))
    return found or _add(session, SourceRow(dataset_pk=dataset_pk, kind=kind, published=True))


def staged(session: Session, dataset_pk: int, kind: SourceKind, job_pk: int) -> int:
    return _add(
        session, SourceRow(dataset_pk=dataset_pk, kind=kind, published=False, job_pk=job_pk)
    )


def touch_fields(session: Session, keys: Collection[int]) -> dict[int, Any]:
    query = select(SourceRow.pk, SourceRow.touch_fields).where(SourceRow.pk.in_(keys))
    return dict(session.execute(query).all())


def displaced_by(session: Session, source_pk: int) -> list[int]:
    return list(session.scalars(select(SourceRow.pk).filter_by(displaced_by=source_pk)))


def displace_all(session: Session, dataset_pk: int, by: int) -> bool:
    """Hide all that is shown, and say if any is kept. It is, until the next time, unless it can
    be stitched again."""
    own = update(SourceRow).where(SourceRow.dataset_pk == dataset_pk)
    session.execute(own.values(displaced_by=None))
    session.execute(
        own.where(SourceRow.published, SourceRow.kind != "stitched").values(displaced_by=by)
    )
    session.execute(own.values(published=False))
    return bool(displaced_by(session, by))


def set_published(session: Session, keys: Collection[int], published: bool) -> None:
    values = {"published": published, "displaced_by": None, "job_pk": None}
    session.execute(update(SourceRow).where(SourceRow.pk.in_(keys)).values(values))


def _add(session: Session, source: SourceRow) -> int:
    session.add(source)
    session.flush()
    return source.pk
