"""Starting, following, choosing, updating and deleting models."""

from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.columnar.summary import Summary
from swanpath.domain.errors import Conflict, InvalidInput
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.training import (
    UNFINISHED,
    TrainingConfig,
    chosen_loss,
    config_for,
    no_timelines,
    require_both_classes,
)
from swanpath.schemas.datasets import Pruned
from swanpath.schemas.models import ModelInfo
from swanpath.schemas.values import Page
from swanpath.services import background
from swanpath.services.service import Service
from swanpath.storage import (
    change_log,
    datasets,
    estimators,
    journeys,
    mixes,
    models,
    receipts,
    records,
)
from swanpath.storage.receipts import Attempt
from swanpath.storage.tables import DatasetRow, ModelRow
from swanpath.tasks.training import start_training

_MODELS_AT_ONCE = 10


def train(
    service: Service,
    dataset_name: str,
    config: TrainingConfig,
    auto_loss: bool = False,
    attempt: Attempt | None = None,
) -> ModelInfo:
    """Queues a training. A config with no `as_of` gets the latest time in the data."""
    with service.database.read() as session:
        if note := receipts.find(session, attempt):
            return ModelInfo.model_validate(note)
        background.require_room(session)
        settled = _settled(session, datasets.find(session, dataset_name), config, auto_loss)
    with service.database.write() as session:
        dataset = datasets.get(session, dataset_name, lock=True)
        latest = config.as_of is None
        return _start_once(session, attempt, dataset, settled, auto_loss=auto_loss, latest=latest)


def update(
    service: Service, model_id: str, as_of: float | None, attempt: Attempt | None = None
) -> ModelInfo:
    with service.database.read() as session:
        if note := receipts.find(session, attempt):
            return ModelInfo.model_validate(note)
        background.require_room(session)
        parent = ready_model(session, None, model_id)
        config = TrainingConfig(**parent.config)
        if not config.recipe.can_be_updated:
            raise Conflict(
                f"A model of the {config.preset} preset cannot be updated: a new category or date "
                "would shift the scale of its inputs.",
                code="cannot-be-updated",
            )
        if as_of is not None and as_of < (config.as_of or 0):
            raise InvalidInput(f"{model_id} has already seen later data", field="as_of")
        config = _settled(session, parent.dataset, replace(config, as_of=as_of), auto_loss=False)
    with service.database.write() as session:
        parent = models.get(session, model_id, lock=True)
        latest = as_of is None
        return _start_once(session, attempt, parent.dataset, config, parent=parent, latest=latest)


def obstacle(service: Service, dataset_name: str) -> InvalidInput | None:
    """Returns why the default training would be refused, if it would."""
    config = TrainingConfig()
    with service.database.read() as session:
        pk, touches = datasets.get(session, dataset_name).pk, config.recipe.touch_range
        if mixes.is_series(session, pk):
            return None
        _, every, won = journeys.summary(session, pk, exact=False).totals(touches)
    try:
        require_both_classes(config, won, every - won)
    except InvalidInput as error:
        return error
    return None


def get(service: Service, model_id: str) -> ModelInfo:
    with service.database.read() as session:
        return describe(session, models.get(session, model_id))


def page(service: Service, dataset_name: str, cursor: int | None, size: int) -> Page[ModelInfo]:
    with service.database.read() as session:
        rows = records.page(session, ModelRow, dataset_name, cursor, size)
        return rows.map(lambda row: describe(session, row))


def cancel(service: Service, model_id: str) -> ModelInfo:
    with service.database.write() as session:
        row = models.get(session, model_id, lock=True)
        if row.status in UNFINISHED:
            models.end_training(session, row, "cancelled")
            change_log.record(session, row.dataset, "training.cancelled", row.id)
        elif row.status != "cancelled":
            raise Conflict(
                f"Model {row.id} is already {row.status}, so there is nothing to cancel.",
                code="already-ended",
                model_id=row.id,
            )
        return describe(session, row)


def delete(service: Service, model_id: str) -> None:
    with service.database.write() as session:
        row = models.get(session, model_id, lock=True)
        if name := models.saved_with(session, row.dataset_pk).get(row.id):
            raise Conflict(
                f"The saved report {name!r} needs {row.id} to explain later changes. "
                "Delete that first.",
                code="model-in-use",
            )
        if row.dataset.active_model_id == row.id:
            row.dataset.active_model_id, row.dataset.pinned = None, False
            # So that a schedule trains one in its place.
            row.dataset.trained_revision = None
        change_log.record(session, row.dataset, "model.deleted", row.id)
        session.delete(row)


def ready_model(session: Session, dataset_name: str | None, model_id: str | None) -> ModelRow:
    """Returns the model asked for or the dataset's active one. It must be ready."""
    if model_id is None:
        dataset_name = dataset_name or DEFAULT_DATASET
        dataset = datasets.find(session, dataset_name)
        if dataset is None or dataset.active_model_id is None:
            other = models.newest(session, dataset.pk, ["ready", *UNFINISHED]) if dataset else None
            raise Conflict(
                f"The dataset {dataset_name!r} has no active model.",
                code="no-active-model",
                **_remedy(other),
            )
        model_id = dataset.active_model_id
    row = models.get(session, model_id)
    require_ready(row)
    return row


def model_for_credit(session: Session, dataset_name: str | None, model_id: str | None) -> ModelRow:
    """Returns what `ready_model` does, or else a model that has its credit and still trains."""
    row = None
    if model_id is not None:
        row = models.get(session, model_id)
    elif dataset := datasets.find(session, dataset_name or DEFAULT_DATASET):
        row = None if dataset.active_model_id else models.newest(session, dataset.pk, ["running"])
    if row is not None and estimators.is_credit_ready(session, row):
        return row
    return ready_model(session, dataset_name, model_id)


def require_ready(row: ModelRow) -> None:
    if row.status != "ready":
        raise Conflict(f"Model {row.id} is {row.status}.", code="model-not-ready", **_remedy(row))


def require_own_dataset(row: ModelRow, dataset_name: str | None) -> None:
    if dataset_name not in (None, row.dataset.name):
        raise InvalidInput(
            f"model {row.id} reads the stored journeys of its own dataset, {row.dataset.name!r}",
            field="dataset",
        )


def warnings_of(row: ModelRow) -> list[str]:
    return [check.message for check in models.checks_of(row) if check.status != "pass"]


def _start_once(
    session: Session,
    attempt: Attempt | None,
    dataset: DatasetRow,
    config: TrainingConfig,
    **how: Any,
) -> ModelInfo:
    """Starts a training, unless this request already has. The caller locks the dataset."""
    if note := receipts.find(session, attempt):
        return ModelInfo.model_validate(note)
    background.require_room(session)
    row = start_training(session, dataset, config, **how)
    change_log.record(session, row.dataset, "training.started", row.id)
    info = describe(session, row)
    receipts.add(session, attempt, row.dataset_pk, info.model_dump())
    return info


def _settled(
    session: Session, dataset: DatasetRow | None, config: TrainingConfig, auto_loss: bool
) -> TrainingConfig:
    """Checks the data and fills in the config, so as to answer at once. The job does it again."""
    if dataset and config.is_default_kind and mixes.is_series(session, dataset.pk):
        config = config_for("mix", seed=config.seed, as_of=config.as_of)
    if config.kind == "mix":
        if dataset is None:
            raise InvalidInput(
                "The dataset has no spend or series to fit.", code="too-little-history"
            )
        return config
    summary = journeys.summary(session, dataset.pk) if dataset else Summary()
    _, usable, conversions = summary.totals(config.recipe.touch_range)
    require_both_classes(config, conversions, usable - conversions)
    needs_events = config.controls_asked == "own-timeline"
    if needs_events and not summary.totals(only_stitched=True).conversions:
        raise no_timelines("the dataset has no conversions that came as events")
    as_of = summary.latest if config.as_of is None else config.as_of
    has_delays = summary.first_delayed is not None and summary.first_delayed <= (as_of or 0)
    loss = chosen_loss("auto" if auto_loss else config.loss, has_delays)
    return replace(config, as_of=as_of, loss=loss)


def _remedy(row: ModelRow | None) -> dict[str, Any]:
    if row is not None and row.status in UNFINISHED:
        return {"remedy": "wait-for-model", "model_id": row.id}
    if row is not None and row.status == "ready":
        return {"remedy": "activate-model", "model_id": row.id}
    return {"remedy": "train-model"}


def describe(session: Session, row: ModelRow) -> ModelInfo:
    # A config without the option was stored before the layer existed.
    config = TrainingConfig(**{"interactions": False, **row.config})
    workers = models.networks_by_worker(session, row.pk)
    trained = sum(workers.values()) / max(config.networks, 1)
    return records.described(
        ModelInfo,
        row,
        # The last share is for calibrating and measuring.
        progress=1.0 if row.status == "ready" else 0.95 * trained,
        credit_ready=estimators.is_credit_ready(session, row),
        workers=workers,
        active=row.dataset.active_model_id == row.id,
        config=asdict(config),
        mix=row.mix_info,
        checks=models.checks_of(row),
        warnings=warnings_of(row),
    )


def activate(service: Service, model_id: str, pin: bool | None = None) -> ModelInfo:
    with service.database.write() as session:
        row = models.get(session, model_id, lock=True)
        require_ready(row)
        models.activate(row.dataset, row.id)
        change_log.record(session, row.dataset, "model.activated", row.id)
        if pin is not None:
            row.dataset.pinned = pin
        return describe(session, row)


def roll_back(service: Service, dataset_name: str) -> ModelInfo:
    """Reactivates the previous model, and pins it so that no update undoes that."""
    with service.database.write() as session:
        dataset = datasets.get(session, dataset_name, lock=True)
        earlier = list(dataset.earlier_model_ids or [])
        while earlier:
            row = session.scalar(select(ModelRow).filter_by(id=earlier.pop()))
            if row is not None and row.id != dataset.active_model_id:
                dataset.active_model_id, dataset.earlier_model_ids = row.id, earlier
                dataset.pinned = True
                change_log.record(session, dataset, "model.rolled-back", row.id)
                return describe(session, row)
    raise Conflict("No earlier active model is left.", code="no-earlier-model")


def prune(service: Service, dataset_name: str, keep: int, dry_run: bool) -> Pruned:
    if dry_run:
        with service.database.read() as session:
            rows = models.surplus(session, datasets.get(session, dataset_name), keep)
            return Pruned(deleted=[row.id for row in rows])
    deleted: list[str] = []
    while True:
        with service.database.write() as session:
            rows = models.surplus(session, datasets.get(session, dataset_name, lock=True), keep)
            for row in rows[:_MODELS_AT_ONCE]:
                deleted.append(row.id)
                change_log.record(session, row.dataset, "model.deleted", row.id)
                session.delete(row)
        if len(rows) <= _MODELS_AT_ONCE:
            return Pruned(deleted=deleted)
