"""Describing, changing and deleting datasets."""

from collections.abc import Mapping

from pydantic import BaseModel, Field
from sqlalchemy import delete as delete_rows
from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict
from swanpath.ingest.channels import ChannelRule, rules_from
from swanpath.ingest.values import TimeOut, whole_if_so
from swanpath.jobs import queue
from swanpath.jobs.schedule import plan_next_update
from swanpath.services import backlog, bulk
from swanpath.services.service import Page, Service, page_of
from swanpath.storage import datasets, events, journeys, sources
from swanpath.storage.tables import DatasetRow, ImportRow, JobRow, ModelRow, ReceiptRow


class Dataset(BaseModel):
    name: str
    journeys: int | float = Field(description="The sum of the counts.")
    conversions: int | float
    rows: int = Field(description="Stored journeys, whatever their counts.")
    lookback_days: int | float
    timezone: str
    channel_rules: list[ChannelRule] = Field(description="From source and medium to channel.")
    changing: bool = Field(description="Whether an import, an undoing or a restitching is due.")
    active_model_id: str | None
    pinned: bool = Field(description="Whether the active model stays when a new one is ready.")
    update_every_hours: float | None
    next_update_at: TimeOut | None
    keep_models: int | None = Field(description="Older ones are pruned. Null keeps them all.")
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
        cut_by = (dataset.lookback_days, dataset.channel_rules)
        for field, value in changes.items():
            setattr(dataset, field, value)
        if "update_every_hours" in changes:
            plan_next_update(session, dataset)
        job, quick = None, False
        if cut_by != (dataset.lookback_days, dataset.channel_rules):
            shown = sources.view(session, dataset.pk).shown
            if events.count_up_to(session, shown, 1) or queue.bulk_jobs(session, dataset.pk):
                backlog.require_room(session)
                quick = bulk.is_quick(session, dataset.pk, shown)
                job = queue.enqueue(session, "restitch", dataset.pk)
    if job is not None:
        bulk.start(service, job.pk, quick)
    return get(service, name)


def delete(service: Service, name: str) -> None:
    """The dataset is gone at once, and its name is free. A job removes its rows."""
    with service.database.write() as session:
        dataset = datasets.get(session, name, lock=True)
        dataset.name = dataset.active_model_id = None
        for table in (JobRow, ModelRow, ImportRow, ReceiptRow):
            session.execute(delete_rows(table).filter_by(dataset_pk=dataset.pk))
        queue.enqueue(session, "purge", dataset.pk)
    service.dispatcher.wake()


def _describe(session: Session, row: DatasetRow) -> Dataset:
    assert row.name is not None
    totals = journeys.totals(session, row.pk)
    return Dataset(
        name=row.name,
        journeys=whole_if_so(totals.journeys),
        conversions=whole_if_so(totals.conversions),
        rows=totals.rows,
        lookback_days=whole_if_so(row.lookback_days),
        timezone=row.timezone,
        channel_rules=rules_from(row.channel_rules),
        changing=bool(queue.bulk_jobs(session, row.pk)),
        active_model_id=row.active_model_id,
        pinned=row.pinned,
        update_every_hours=row.update_every_hours,
        next_update_at=row.next_update_at,
        keep_models=row.keep_models,
        created_at=row.created_at,
    )
