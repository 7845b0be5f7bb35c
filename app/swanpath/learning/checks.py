"""What a user should know before trusting a model."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from swanpath.learning.assembly import HeldOut
from swanpath.learning.comparison import loss_gap
from swanpath.learning.metrics import Metrics
from swanpath.learning.model import Model
from swanpath.learning.recipes import CLEAR_EXPOSURE_GAP
from swanpath.learning.snapshot import Snapshot

Verdict = Literal["pass", "review", "fail"]

_FEW_CONVERSIONS = 500
_CALIBRATION_TOLERANCE = 0.1


class Check(BaseModel):
    name: str
    status: Verdict
    message: str


def run_checks(
    snapshot: Snapshot,
    model: Model,
    dead: Sequence[bool],
    held_out: HeldOut | None,
    metrics: Metrics | None,
) -> list[Check]:
    checks = [
        _conversions(snapshot),
        _exposure(snapshot),
        _dead_members(dead[:-1], dropout_is_dead=dead[-1]),
    ]
    if held_out is None or metrics is None:
        message = (
            "The held-out users lack either conversions or other journeys, so the model could "
            "not be measured. Send journeys of more users."
        )
        return [*checks, Check(name="skill", status="fail", message=message)]
    return [*checks, _skill(model, held_out, metrics), _calibration(metrics)]


def _conversions(snapshot: Snapshot) -> Check:
    conversions = snapshot.training[snapshot.table.converted].sum()
    message = f"The model learned from {conversions:,.0f} conversions."
    if conversions >= _FEW_CONVERSIONS:
        return Check(name="conversions", status="pass", message=message)
    message += f" Below {_FEW_CONVERSIONS}, credit is rough: read the intervals, or send more."
    return Check(name="conversions", status="review", message=message)


def _exposure(snapshot: Snapshot) -> Check:
    if snapshot.exposure_gap >= CLEAR_EXPOSURE_GAP:
        return Check(name="exposure", status="pass", message="Converters saw more ads than others.")
    return Check(
        name="exposure",
        status="review",
        message="Converters saw hardly more ads than others, or fewer, as happens when a log stops "
        "at the conversion. Such data cannot show that an ad does harm, so the tuned preset "
        "assumes that none does, and the baseline is uncertain.",
    )


def _dead_members(dead: Sequence[bool], dropout_is_dead: bool) -> Check:
    if not any(dead) and not dropout_is_dead:
        return Check(name="dead_members", status="pass", message="Every network learned.")
    also = ", as does the dropout network" if dropout_is_dead else ""
    return Check(
        name="dead_members",
        status="fail" if sum(dead) > len(dead) / 2 else "review",
        message=f"{sum(dead)} of {len(dead)} members give every journey the same answer{also}. "
        "Check that the journeys differ in their inputs; the tuned preset has no ReLU to die.",
    )


def _skill(model: Model, held_out: HeldOut, metrics: Metrics) -> Check:
    predicted = model.manifest.calibration(held_out.logits).mean(0)
    base_rate = np.full_like(predicted, metrics.held_out_conversions / metrics.held_out_journeys)
    figure = f"on held-out users (RCE {metrics.rce:.1f})"
    if loss_gap(base_rate, predicted, held_out.table, held_out.counts).first_is_worse:
        return Check(name="skill", status="pass", message=f"It beats the base rate {figure}.")
    claim = "beats the base rate by no more than chance"
    return Check(
        name="skill",
        status="review" if metrics.rce > 0 else "fail",
        message=f"The model {claim if metrics.rce > 0 else 'is no better than the base rate'} "
        f"{figure}, so its credit may be noise. Send more journeys, or more about each touch.",
    )


def _calibration(metrics: Metrics) -> Check:
    ratio = metrics.predicted_over_actual
    message = f"It predicts {ratio:.2f} times the conversions that held-out users made."
    # The number of conversions is itself uncertain, by about its square root.
    excess = abs(np.log(max(ratio, 1e-9))) - 2 / np.sqrt(metrics.held_out_conversions)
    if excess <= _CALIBRATION_TOLERANCE / 2:
        return Check(name="calibration", status="pass", message=message)
    message += " Its probabilities are off by as much. Look for a few users with many journeys."
    status: Verdict = "fail" if excess > 2 * _CALIBRATION_TOLERANCE else "review"
    return Check(name="calibration", status=status, message=message)
