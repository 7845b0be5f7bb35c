"""Starts the updates that are due. Every server asks, and the dataset's lock lets one of them."""

from sqlalchemy.orm import Session

from swanpath.domain.training import UNFINISHED, TrainingConfig, config_for
from swanpath.jobs.registry import sweep
from swanpath.storage import datasets, mixes, models
from swanpath.storage.database import Database, Now, now
from swanpath.storage.tables import DatasetRow
from swanpath.tasks.training import start_training

_IS_DUE = DatasetRow.next_update_at <= Now()


@sweep
def start_due_updates(database: Database) -> None:
    datasets.for_each_due(database, _IS_DUE, _start_update)


def plan_next_update(session: Session, dataset: DatasetRow) -> None:
    """Sets the next update's time from now, so that missed turns are not made up."""
    hours = dataset.update_every_hours
    dataset.next_update_at = None if hours is None else now(session) + 3600 * hours


def _start_update(session: Session, dataset: DatasetRow) -> None:
    plan_next_update(session, dataset)
    if models.newest(session, dataset.pk, UNFINISHED):
        return
    if dataset.trained_revision == dataset.revision and not _has_new_spend(session, dataset):
        return
    active = (
        None if dataset.active_model_id is None else models.get(session, dataset.active_model_id)
    )
    if mixes.is_series(session, dataset.pk):
        start_training(session, dataset, config_for("mix"))
    elif active is None or not TrainingConfig(**active.config).recipe.can_be_updated:
        start_training(session, dataset, config_for(TrainingConfig.kind), auto_loss=True)
    else:
        start_training(session, dataset, TrainingConfig(**active.config), parent=active)


def _has_new_spend(session: Session, dataset: DatasetRow) -> bool:
    """Returns whether spend has changed since the latest model looked at it."""
    latest = models.newest(session, dataset.pk, ["ready"])
    info = latest and latest.mix_info
    return bool(info and info["spend_revision"] != dataset.spend_revision)
