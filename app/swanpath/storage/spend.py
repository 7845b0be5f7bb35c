"""Queries on the spend table."""

from collections.abc import Sequence
from dataclasses import asdict

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from swanpath.domain.spend import Spend
from swanpath.storage.tables import SpendRow


def replace(session: Session, dataset_pk: int, entries: Sequence[Spend]) -> None:
    session.execute(delete(SpendRow).where(SpendRow.dataset_pk == dataset_pk))
    if entries:
        rows = [asdict(entry) | {"dataset_pk": dataset_pk} for entry in entries]
        session.execute(insert(SpendRow).execution_options(render_nulls=True), rows)


def read(session: Session, dataset_pk: int) -> list[Spend]:
    query = select(SpendRow.date, SpendRow.channel, SpendRow.campaign, SpendRow.cost)
    rows = session.execute(query.where(SpendRow.dataset_pk == dataset_pk).order_by(SpendRow.pk))
    return [Spend(*row) for row in rows]
