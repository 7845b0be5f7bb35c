"""Which of a dataset's models are no longer needed."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.domain.training import UNFINISHED
from swanpath.storage.tables import DatasetRow, ModelRow


def surplus(session: Session, dataset: DatasetRow, keep: int) -> list[ModelRow]:
    """The oldest first. Failed and cancelled models do not use up the places of ready ones."""
    query = select(ModelRow).filter_by(dataset_pk=dataset.pk).order_by(ModelRow.pk)
    rows = session.scalars(query).all()
    ended = [row for row in rows if row.status not in UNFINISHED]
    ready = [row.id for row in rows if row.status == "ready"]
    # Rolling back passes over models that are gone.
    can_return = set(ready) - {dataset.active_model_id}
    earlier = [one for one in dataset.earlier_model_ids or [] if one in can_return]
    parents = [row.lineage["parent_id"] for row in rows if row.lineage and row.status in UNFINISHED]
    needed = {dataset.active_model_id, *earlier[-1:], *parents, *ready[-keep:]}
    return [row for row in ended[:-keep] if row.id not in needed]
