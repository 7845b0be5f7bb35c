"""Compares models on the same recent held-out journeys, as promotion does."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from swanpath.domain.errors import Conflict, InvalidInput
from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.ingest.values import TimeOut
from swanpath.learning.comparison import loss_gap, recent_rows
from swanpath.learning.encoding import unreadable_input
from swanpath.learning.metrics import score
from swanpath.learning.snapshot import Snapshot
from swanpath.services import models
from swanpath.services.reports import WAIT_SECONDS
from swanpath.services.service import Service
from swanpath.storage import journeys

_ROWS = 100_000


class Standing(BaseModel):
    model_id: str
    log_loss: float
    rce: float = Field(description="Pooled: every model is set against the same base rate.")
    pr_auc: float
    predicted_over_actual: float
    loss_over_best: float
    standard_error: float = Field(description="Of that paired difference.")
    measurably_worse: bool = Field(description="Than the best of these.")


class Comparison(BaseModel):
    as_of: TimeOut | None
    journeys: float
    conversions: float
    models: list[Standing] = Field(description="In the order asked for.")


def compare(service: Service, model_ids: Sequence[str], days: float | None) -> Comparison | None:
    """None while it is being computed."""
    with service.database.read() as session:
        rows = [models.ready_model(session, None, model_id) for model_id in model_ids]
    dataset = rows[0].dataset
    if stranger := next((row for row in rows if row.dataset_pk != dataset.pk), None):
        raise InvalidInput(f"{stranger.id} and {rows[0].id} are of different datasets", "models")
    seconds = (days or dataset.lookback_days) * DAY
    key = (dataset.pk, dataset.revision, tuple(model_ids), seconds)
    result = service.comparisons.get_within(
        WAIT_SECONDS, key, lambda: _compare(service, dataset.pk, model_ids, seconds)
    )
    assert result is None or isinstance(result, Comparison)
    return result


def _compare(
    service: Service, dataset_pk: int, model_ids: Sequence[str], seconds: float
) -> Comparison:
    with service.database.read() as session:
        config = TrainingConfig(as_of=journeys.latest_time(session, dataset_pk))
        snapshot = Snapshot.freeze(journeys.stream(session, dataset_pk), config)
    table, labels = snapshot.sample(snapshot.held_out, _ROWS)
    rows = recent_rows(table, labels, config.as_of, seconds)
    table, labels = table.take(rows), labels.take(rows)
    if labels.positive.all() or not labels.positive.any():
        raise Conflict("The held-out users lack conversions or other journeys. Send more.")
    predictions = []
    for model_id in model_ids:
        model = service.load_model(model_id)
        if change := unreadable_input(model.manifest.encoder, table):
            raise Conflict(f"Since {model_id} was trained, {change}. Leave it out.")
        predictions.append(model.member_probabilities(table).mean(0))
    scores = [score(one, one, labels) for one in predictions]
    best = predictions[int(np.argmin([one.log_loss for one in scores]))]
    gaps = [loss_gap(one, best, table, labels) for one in predictions]
    return Comparison(
        as_of=config.as_of,
        journeys=labels.counts.sum(),
        conversions=labels.counts[labels.positive].sum(),
        models=[
            Standing(
                model_id=model_id,
                **own.model_dump(include=set(Standing.model_fields)),
                loss_over_best=gap.mean,
                standard_error=gap.standard_error,
                measurably_worse=gap.first_is_worse,
            )
            for model_id, own, gap in zip(model_ids, scores, gaps, strict=True)
        ],
    )
