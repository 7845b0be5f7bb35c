"""Queries on datasets.

A transaction that changes anything in a dataset locks the dataset's row first. With one lock,
taken first, writers cannot deadlock.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.domain.errors import NotFound
from swanpath.storage.database import upsert
from swanpath.storage.tables import DatasetRow


def find(session: Session, name: str, *, lock: bool = False) -> DatasetRow | None:
    query = select(DatasetRow).where(DatasetRow.name == name)
    return session.scalar(query.with_for_update() if lock else query)


def get(session: Session, name: str, *, lock: bool = False) -> DatasetRow:
    dataset = find(session, name, lock=lock)
    if dataset is None:
        raise NotFound(
            f"There is no dataset {name!r}. GET /datasets lists them, "
            "and POST /journeys?dataset=NAME creates one."
        )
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
