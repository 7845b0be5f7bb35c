"""Queries on datasets.

A transaction that changes anything in a dataset locks the dataset's row first. With one lock,
taken first, writers cannot deadlock.
"""

from collections.abc import Sequence
from dataclasses import asdict

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from swanpath.domain.errors import NotFound
from swanpath.schemas.datasets import Spend
from swanpath.storage.database import upsert
from swanpath.storage.tables import DatasetRow, SpendRow


def find(session: Session, name: str, *, lock: bool = False) -> DatasetRow | None:
    query = select(DatasetRow).where(DatasetRow.name == name)
    return session.scalar(query.with_for_update() if lock else query)


def get(session: Session, name: str, *, lock: bool = False) -> DatasetRow:
    dataset = find(session, name, lock=lock)
    if dataset is None:
        raise NotFound(f"There is no dataset {name!r}.", code="no-dataset", dataset=name)
    return dataset


def create_and_lock(session: Session, name: str) -> DatasetRow:
    # An update on conflict takes the lock in the same step, so a delete cannot slip in between.
    insert = upsert(session, DatasetRow).values(name=name)
    session.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"name": name}))
    return get(session, name)


def lock(session: Session, dataset_pk: int) -> DatasetRow | None:
    return session.get(DatasetRow, dataset_pk, with_for_update=True, populate_existing=True)


def page(session: Session, after: int, size: int) -> list[DatasetRow]:
    query = select(DatasetRow).where(DatasetRow.name.is_not(None), DatasetRow.pk > after)
    return list(session.scalars(query.order_by(DatasetRow.pk).limit(size)))


def replace_spend(session: Session, dataset_pk: int, entries: Sequence[Spend]) -> None:
    session.execute(delete(SpendRow).where(SpendRow.dataset_pk == dataset_pk))
    if entries:
        rows = [asdict(entry) | {"dataset_pk": dataset_pk} for entry in entries]
        session.execute(insert(SpendRow).execution_options(render_nulls=True), rows)


def read_spend(session: Session, dataset_pk: int) -> list[Spend]:
    query = select(SpendRow.date, SpendRow.channel, SpendRow.campaign, SpendRow.cost)
    rows = session.execute(query.where(SpendRow.dataset_pk == dataset_pk).order_by(SpendRow.pk))
    return [Spend(*row) for row in rows]
