"""Describing, changing and deleting datasets, and their spend tables."""

from collections.abc import Mapping, Sequence

from sqlalchemy import delete as delete_rows
from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict
from swanpath.ingest.channels import rules_from
from swanpath.jobs import queue
from swanpath.schemas.datasets import Dataset, Spend
from swanpath.schemas.values import Page, page_of, whole_if_so
from swanpath.services import background
from swanpath.services.service import Service
from swanpath.storage import datasets, events, journeys, loads
from swanpath.storage.tables import (
    DatasetRow,
    ExperimentRow,
    ImportRow,
    JobRow,
    ModelRow,
    PlanRow,
    ReceiptRow,
    ReportRow,
)
from swanpath.tasks.cleaning import bulk_jobs, purge
from swanpath.tasks.restitching import restitch
from swanpath.tasks.schedule import plan_next_update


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
            raise Conflict("There is no active model to pin.", code="nothing-to-pin")
        cut_by = (dataset.lookback_days, dataset.channel_rules)
        for field, value in changes.items():
            setattr(dataset, field, value)
        if "update_every_hours" in changes:
            plan_next_update(session, dataset)
        claim = None
        if cut_by != (dataset.lookback_days, dataset.channel_rules):
            shown = loads.view(session, dataset.pk).shown
            if events.count_up_to(session, shown, 1) or bulk_jobs(session, dataset.pk):
                background.require_room(session)
                quick = background.is_quick(session, dataset.pk, shown)
                job = restitch.enqueue(session, dataset.pk)
                claim = queue.hold(job, service.settings.lease_seconds) if quick else None
    background.run_held(service, claim)
    return get(service, name)


def delete(service: Service, name: str) -> None:
    """The dataset is gone at once, and its name is free. A job removes its rows."""
    with service.database.write() as session:
        dataset = datasets.get(session, name, lock=True)
        dataset.name = dataset.active_model_id = None
        for table in (JobRow, ReportRow, ModelRow, ImportRow, ExperimentRow, PlanRow, ReceiptRow):
            session.execute(delete_rows(table).filter_by(dataset_pk=dataset.pk))
        purge.enqueue(session, dataset.pk)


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
        changing=bool(bulk_jobs(session, row.pk)),
        active_model_id=row.active_model_id,
        pinned=row.pinned,
        update_every_hours=row.update_every_hours,
        next_update_at=row.next_update_at,
        keep_models=row.keep_models,
        created_at=row.created_at,
    )


def replace_spend(service: Service, dataset_name: str, entries: Sequence[Spend]) -> None:
    with service.database.write() as session:
        dataset = datasets.create_and_lock(session, dataset_name)
        datasets.replace_spend(session, dataset.pk, entries)
        dataset.spend_revision += 1


def get_spend(service: Service, dataset_name: str) -> list[Spend]:
    with service.database.read() as session:
        return datasets.read_spend(session, datasets.get(session, dataset_name).pk)


def active_models(service: Service) -> dict[str, str | None]:
    """Every dataset's name, the oldest first, with the id of its active model."""
    query = select(DatasetRow.name, DatasetRow.active_model_id).order_by(DatasetRow.pk)
    with service.database.read() as session:
        return {name: active for name, active in session.execute(query) if name is not None}


def time_zone(service: Service, dataset_name: str) -> str:
    with service.database.read() as session:
        return datasets.get(session, dataset_name).timezone
