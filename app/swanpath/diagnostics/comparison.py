"""Models side by side, on the same recent held-out journeys."""

from collections.abc import Mapping

import numpy as np

from swanpath.diagnostics.checks import Candidate
from swanpath.domain.errors import Conflict
from swanpath.model.encoder import unreadable_input
from swanpath.model.ensemble import Model
from swanpath.schemas.models import Comparison, Standing
from swanpath.training.metrics import loss_gap, rce, recent_rows, score
from swanpath.training.snapshot import Snapshot

_ROWS = 100_000


def compare_on(snapshot: Snapshot, models: Mapping[str, Model], seconds: float) -> Comparison:
    table, labels = snapshot.sample(snapshot.held_out, _ROWS)
    rows = recent_rows(table, labels, snapshot.config.as_of, seconds)
    table, labels = table.take(rows), labels.take(rows)
    if labels.positive.all() or not labels.positive.any():
        raise Conflict(
            "The held-out users lack conversions or other journeys. Send more.",
            code="too-few-held-out",
        )
    predictions = []
    for model_id, model in models.items():
        if change := unreadable_input(model.manifest.encoder, table):
            raise Conflict(
                f"Since {model_id} was trained, {change}. Leave it out.",
                code="incomparable-model",
                model_id=model_id,
            )
        predictions.append(model.over_history.member_probabilities(table).mean(0))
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


def against_active(
    new: Candidate, active: Model, active_id: str, recent: float
) -> tuple[bool, str]:
    """Returns whether the new model may take the active one's place, and why."""
    held_out = new.held_out
    assert held_out is not None
    rows = recent_rows(held_out.table, held_out.labels, new.snapshot.config.as_of, recent)
    table, labels = held_out.table.take(rows), held_out.labels.take(rows)
    if change := unreadable_input(active.manifest.encoder, table):
        return True, f"{active_id} cannot read the data, in which {change}"
    ours = new.model.over_history.manifest.calibration(held_out.logits[:, rows]).mean(0)
    theirs = active.over_history.member_probabilities(table).mean(0)
    figures = f"pooled RCE {rce(ours, labels):.2f} against {rce(theirs, labels):.2f}"
    if loss_gap(ours, theirs, table, labels).first_is_worse:
        why = f"it predicts recent held-out journeys measurably worse than {active_id} ({figures})"
        return False, why
    return True, f"it is not measurably worse than {active_id} ({figures})"
