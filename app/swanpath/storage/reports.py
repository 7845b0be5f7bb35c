"""Queries on stored reports."""

from sqlalchemy import delete, exists, func, select, update
from sqlalchemy.orm import Session

from swanpath.storage.tables import JobRow, ReportRow

_HAS_A_JOB = exists().where(JobRow.pk == ReportRow.job_pk)


def find(session: Session, dataset_pk: int, digest: str) -> tuple[ReportRow | None, bool]:
    """And whether a job is at work on it, or waits to be."""
    own = (ReportRow.dataset_pk == dataset_pk, ReportRow.digest == digest)
    found = session.execute(select(ReportRow, _HAS_A_JOB).where(*own)).first()
    return (None, False) if found is None else (found[0], found[1])


def count_pending(session: Session, dataset_pk: int) -> int:
    query = select(func.count()).where(ReportRow.dataset_pk == dataset_pk, _HAS_A_JOB)
    return session.execute(query).scalar_one()


def keep_newest(session: Session, dataset_pk: int, most: int) -> None:
    """Those that are pending stay too."""
    query = select(ReportRow.pk).where(ReportRow.dataset_pk == dataset_pk, ~_HAS_A_JOB)
    if old := session.scalars(query.order_by(ReportRow.asked_at.desc()).offset(most)).all():
        session.connection().execute(delete(ReportRow).where(ReportRow.pk.in_(old)))


def last_asked(session: Session, dataset_pk: int) -> dict[int | None, float]:
    """By model."""
    query = select(ReportRow.model_pk, func.max(ReportRow.asked_at)).group_by(ReportRow.model_pk)
    return dict(session.execute(query.where(ReportRow.dataset_pk == dataset_pk)).all())


def forget_answers(session: Session, dataset_pk: int) -> None:
    blank = dict.fromkeys(("revision", "finished_at", "error", "result"))
    session.connection().execute(update(ReportRow).filter_by(dataset_pk=dataset_pk).values(blank))
