"""Deleting old models on request."""

from pydantic import BaseModel, Field

from swanpath.services.service import Service
from swanpath.storage import datasets, pruning

_MODELS_AT_ONCE = 10


class Pruned(BaseModel):
    deleted: list[str] = Field(description="Ids of models. In a dry run, those that would go.")


def prune(service: Service, dataset_name: str, keep: int, dry_run: bool) -> Pruned:
    if dry_run:
        with service.database.read() as session:
            rows = pruning.surplus(session, datasets.get(session, dataset_name), keep)
            return Pruned(deleted=[row.id for row in rows])
    deleted: list[str] = []
    while True:
        with service.database.write() as session:
            rows = pruning.surplus(session, datasets.get(session, dataset_name, lock=True), keep)
            for row in rows[:_MODELS_AT_ONCE]:
                deleted.append(row.id)
                session.delete(row)
        if len(rows) <= _MODELS_AT_ONCE:
            return Pruned(deleted=deleted)
