"""Starts the updates that are due. Every server asks, and the dataset's lock lets one of them."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.domain.training import UNFINISHED, TrainingConfig
from swanpath.jobs.starting import start_training
from swanpath.storage import datasets, models
from swanpath.storage.database import Database, Now
from swanpath.storage.tables import DatasetRow

_DUE = select(DatasetRow.pk).where(DatasetRow.name.is_not(None), DatasetRow.next_update_at <= Now())


def start_due_updates(database: Database) -> None:
    with database.read() as session:
        due = session.scalars(_DUE).all()
    for dataset_pk in due:
        with database.write() as session:
            dataset = datasets.lock(session, dataset_pk)
            if dataset is not None and session.scalar(_DUE.where(DatasetRow.pk == dataset_pk)):
                plan_next_update(session, dataset)
                _start(session, dataset)


def plan_next_update(session: Session, dataset: DatasetRow) -> None:
    """From now, so that a server which was down does not catch up on every turn that it missed."""
    hours = dataset.update_every_hours
    now = session.execute(select(Now())).scalar_one()
    dataset.next_update_at = None if hours is None else now + 3600 * hours


def _start(session: Session, dataset: DatasetRow) -> None:
    if dataset.trained_revision == dataset.revision or models.newest(
        session, dataset.pk, UNFINISHED
    ):
        return
    active = (
        None if dataset.active_model_id is None else models.get(session, dataset.active_model_id)
    )
    if active is None or active.config["preset"] == "paper":
        start_training(session, dataset, TrainingConfig(), auto_loss=True)
    else:
        start_training(session, dataset, TrainingConfig(**active.config), parent=active)
