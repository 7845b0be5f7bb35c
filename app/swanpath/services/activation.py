"""Choosing a dataset's active model by hand."""

from sqlalchemy import select

from swanpath.domain.errors import Conflict
from swanpath.services.models import ModelInfo, describe, require_ready
from swanpath.services.service import Service
from swanpath.storage import datasets, models
from swanpath.storage.tables import ModelRow


def activate(service: Service, model_id: str, pin: bool | None = None) -> ModelInfo:
    with service.database.write() as session:
        row = models.get(session, model_id, lock=True)
        require_ready(row)
        models.activate(row.dataset, row.id)
        if pin is not None:
            row.dataset.pinned = pin
        return describe(session, row)


def roll_back(service: Service, dataset_name: str) -> ModelInfo:
    """The model is pinned, or the next update would undo this."""
    with service.database.write() as session:
        dataset = datasets.get(session, dataset_name, lock=True)
        earlier = list(dataset.earlier_model_ids or [])
        while earlier:
            row = session.scalar(select(ModelRow).filter_by(id=earlier.pop()))
            if row is not None and row.id != dataset.active_model_id:
                dataset.active_model_id, dataset.earlier_model_ids = row.id, earlier
                dataset.pinned = True
                return describe(session, row)
    raise Conflict("No earlier active model is left. Choose one with POST /models/{id}/activate.")
