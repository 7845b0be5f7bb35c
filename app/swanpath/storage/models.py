"""Queries on models."""

from collections.abc import Sequence

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from swanpath.domain.errors import NotFound
from swanpath.domain.training import Status
from swanpath.storage import datasets
from swanpath.storage.database import Now
from swanpath.storage.tables import DatasetRow, JobRow, MemberRow, ModelRow, SnapshotChunkRow

_MOST_ROLLBACKS = 100


def get(session: Session, model_id: str, *, lock: bool = False) -> ModelRow:
    query = select(ModelRow).where(ModelRow.id == model_id)
    model = session.scalar(query)
    if model is not None and lock:
        datasets.lock(session, model.dataset_pk)
        model = session.scalar(query.execution_options(populate_existing=True))
    if model is None or model.dataset.name is None:
        raise NotFound(f"There is no model {model_id!r}. GET /models lists them.")
    return model


def page(session: Session, dataset_pk: int, before: int | None, size: int) -> list[ModelRow]:
    """The newest first."""
    query = select(ModelRow).where(ModelRow.dataset_pk == dataset_pk)
    if before is not None:
        query = query.where(ModelRow.pk < before)
    return list(session.scalars(query.order_by(ModelRow.pk.desc()).limit(size)))


def newest(session: Session, dataset_pk: int, statuses: Sequence[Status]) -> ModelRow | None:
    query = select(ModelRow).where(ModelRow.dataset_pk == dataset_pk, ModelRow.status.in_(statuses))
    return session.scalar(query.order_by(ModelRow.pk.desc()).limit(1))


def activate(dataset: DatasetRow, model_id: str) -> None:
    if dataset.active_model_id not in (None, model_id):
        earlier = [*(dataset.earlier_model_ids or []), dataset.active_model_id]
        dataset.earlier_model_ids = earlier[-_MOST_ROLLBACKS:]
    dataset.active_model_id = model_id


def networks_by_worker(session: Session, model_pk: int) -> dict[str, int]:
    query = select(MemberRow.worker, func.count()).where(MemberRow.model_pk == model_pk)
    rows = session.execute(query.group_by(MemberRow.worker).order_by(MemberRow.worker))
    return dict(rows.all())


def end_training(
    session: Session, model: ModelRow, status: Status, error: str | None = None
) -> None:
    """Set the last status, and drop what only training needed. Deleting its jobs stops them."""
    model.status, model.error = status, error
    model.finished_at = session.scalar(select(Now()))
    session.execute(delete(JobRow).where(JobRow.model_pk == model.pk))
    session.execute(delete(SnapshotChunkRow).where(SnapshotChunkRow.model_pk == model.pk))
    if status != "ready":
        session.execute(delete(MemberRow).where(MemberRow.model_pk == model.pk))
