"""Models side by side, on the same recent held-out journeys."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel, Field

from swanpath.domain.errors import Conflict
from swanpath.ingest.values import TimeOut
from swanpath.learning.comparison import loss_gap, recent_rows
from swanpath.learning.encoding import unreadable_input
from swanpath.learning.metrics import score
from swanpath.learning.model import Model
from swanpath.learning.snapshot import Snapshot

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


def compare_on(snapshot: Snapshot, models: Mapping[str, Model], seconds: float) -> Comparison:
    table, labels = snapshot.sample(snapshot.held_out, _ROWS)
    rows = recent_rows(table, labels, snapshot.config.as_of, seconds)
    table, labels = table.take(rows), labels.take(rows)
    if labels.positive.all() or not labels.positive.any():
        raise Conflict("The held-out users lack conversions or other journeys. Send more.")
    predictions = []
    for model_id, model in models.items():
        if change := unreadable_input(model.manifest.encoder, table):
            raise Conflict(f"Since {model_id} was trained, {change}. Leave it out.")
        predictions.append(model.member_probabilities(table).mean(0))
    scores = [score(one, one, labels) for one in predictions]
    best = predictions[int(np.argmin([one.log_loss for one in scores]))]
    gaps = [loss_gap(one, best, table, labels) for one in predictions]
    return Comparison(
        as_of=snapshot.config.as_of,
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
            for model_id, own, gap in zip(models, scores, gaps, strict=True)
        ],
    )
