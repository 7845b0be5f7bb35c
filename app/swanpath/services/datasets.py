"""Describing, changing and deleting datasets."""

from collections.abc import Mapping

from pydantic import BaseModel, Field
from sqlalchemy import delete as delete_rows
from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict
from swanpath.ingest.values import TimeOut
from swanpath.jobs import queue
from swanpath.services.service import Page, Service, page_of
from swanpath.storage import datasets, journeys
from swanpath.storage.tables import DatasetRow, ModelRow


class Dataset(BaseModel):
    name: str
    journeys: int | float = Field(description="The sum of the counts.")
    conversions: int | float
    rows: int = Field(description="Stored journeys, whatever their counts.")
    lookback_days: int | float
    timezone: str
    active_model_id: str | None
    pinned: bool = Field(description="Whether the active model stays when a new one is ready.")
    created_at: TimeOut


def get(service: Service, name: str) -> Dataset:
    with service.database.read() as session:
        return _describe(session, datasets.get(session, name))


def page(service: Service, cursor: int | None, size: int) -> Page[Dataset]:
    with service.database.read() as session:
        rows = datasets.page(session, cursor or 0, size + 1)
        return page_of([(row.pk, _describe(session, row)) for row in rows], size)


def change(service: Service, name: str, changes: Mapping[str, object]) -> Dataset:
    with service.database.write() as session:
        dataset = datasets.create_and_lock(session, name)
        if changes.get("pinned") and dataset.active_model_id is None:
            raise Conflict("There is no active model to pin. Train one with POST /models first.")
        for field, value in changes.items():
            setattr(dataset, field, value)
    return get(service, name)


def delete(service: Service, name: str) -> None:
    """The dataset is gone at once, and its name is free. A job removes the journeys' rows."""
    with service.database.write() as session:
        dataset = datasets.get(session, name, lock=True)
        dataset.name = dataset.active_model_id = None
        session.execute(delete_rows(ModelRow).where(ModelRow.dataset_pk == dataset.pk))
        queue.enqueue(session, "purge", dataset.pk, model_pk=None)
    service.dispatcher.wake()


def _describe(session: Session, row: DatasetRow) -> Dataset:
    assert row.name is not None
    totals = journeys.totals(session, row.pk)
    return Dataset(
        name=row.name,
        journeys=_whole_if_so(totals.journeys),
        conversions=_whole_if_so(totals.conversions),
        rows=totals.rows,
        lookback_days=_whole_if_so(row.lookback_days),
        timezone=row.timezone,
        active_model_id=row.active_model_id,
        pinned=row.pinned,
        created_at=row.created_at,
    )


def _whole_if_so(number: float) -> int | float:
    return int(number) if number == int(number) else number
