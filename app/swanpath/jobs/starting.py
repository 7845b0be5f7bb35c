"""Queues a new model or an update, for a request or for a schedule."""

import secrets
from dataclasses import asdict

from sqlalchemy.orm import Session

from swanpath.domain.training import TrainingConfig
from swanpath.jobs import queue
from swanpath.storage.tables import DatasetRow, ModelRow


def start_training(
    session: Session,
    dataset: DatasetRow,
    config: TrainingConfig,
    *,
    parent: ModelRow | None = None,
    auto_loss: bool = False,
    latest: bool = True,
) -> ModelRow:
    """With `auto_loss` and `latest`, the job settles the loss and `as_of` by its snapshot."""
    dataset.last_model_version += 1
    row = ModelRow(
        id=f"m-{secrets.token_hex(6)}",
        dataset=dataset,
        version=dataset.last_model_version,
        status="queued",
        config=asdict(config),
        lineage=None if parent is None else _lineage_from(parent),
    )
    session.add(row)
    session.flush()
    queue.enqueue(session, "prepare", dataset.pk, row.pk, auto_loss=auto_loss, latest=latest)
    if latest:
        dataset.trained_revision = dataset.revision
    return row


def _lineage_from(parent: ModelRow) -> dict[str, object]:
    earlier = parent.lineage or {"root_id": parent.id, "updates": 0}
    return {
        "parent_id": parent.id,
        "root_id": earlier["root_id"],
        "updates": earlier["updates"] + 1,
        "since": parent.config.get("as_of"),
    }
