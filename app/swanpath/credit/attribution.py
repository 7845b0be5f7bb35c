"""The answer for each journey: its probability, its touches' credit, and how sure that is."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from swanpath.credit.attention import Attention, attend
from swanpath.credit.learned import incremental_shares
from swanpath.credit.novelty import warnings_for
from swanpath.credit.uncertainty import INTERVAL, ONE_MEMBER, Spread, spreads
from swanpath.domain.journey import Journey
from swanpath.learning.arrays import Floats
from swanpath.learning.delays import still_to_come
from swanpath.learning.model import Model
from swanpath.learning.table import JourneyTable, tabulate

Part = Literal["incremental", "ensemble", "mc_dropout", "distributions", "neurons"]
DEFAULT_PARTS: tuple[Part, ...] = ("incremental", "ensemble", "mc_dropout")

# Bounds the arrays that hold every member's or pass's answer.
_JOURNEYS_AT_ONCE = 250


class TouchCredit(BaseModel):
    channel: str
    attention_credit: float | None = Field(
        description="Where the network looked; not what caused it."
    )
    incremental_credit: float | None = Field(
        default=None, description="The share of the probability that this touch added."
    )
    incremental_interval: tuple[float, float] | None = None


class Uncertainty(BaseModel):
    ensemble: Spread | None = None
    mc_dropout: Spread | None = None
    needs_review: bool = Field(description="The ensemble's interval holds the threshold.")


class Distributions(BaseModel):
    ensemble: list[float] = Field(description="Each member's probability.")
    mc_dropout: list[float] | None = Field(description="Each pass's probability.")


class NeuronAttention(BaseModel):
    """Inside the first member."""

    attention: list[list[float]] = Field(description="For each neuron, over the touches.")
    weights: list[float] = Field(description="For each neuron.")
    total: list[float] = Field(description="For each touch.")


class Result(BaseModel):
    """A part that was not asked for is left unset; one that the model cannot give is null."""

    journey_id: str | None
    probability: float
    pending_probability: float | None = Field(
        default=None,
        description="If it has not converted by `as_of`, the chance that it still will.",
    )
    baseline_share: float | None = Field(
        default=None, description="The share of the probability that needed no ad."
    )
    touchpoints: list[TouchCredit]
    uncertainty: Uncertainty | None = None
    distributions: Distributions | None = None
    neurons: NeuronAttention | None = None
    warnings: list[str]


def attribute(
    model: Model, journeys: Sequence[Journey], parts: Collection[Part], as_of: float | None = None
) -> list[Result]:
    """`as_of` is by default the model's own."""
    as_of = model.manifest.config.as_of if as_of is None else as_of
    return [
        result
        for start in range(0, len(journeys), _JOURNEYS_AT_ONCE)
        for result in _attribute(model, journeys[start : start + _JOURNEYS_AT_ONCE], parts, as_of)
    ]


def _attribute(
    model: Model, journeys: Sequence[Journey], parts: Collection[Part], as_of: float | None
) -> list[Result]:
    table = tabulate(journeys)
    attention = attend(model.networks, table)
    logits = model.networks.member_logits(table) if attention is None else attention.logits
    members = model.manifest.calibration(logits)
    results = [
        Result(
            journey_id=journey.id,
            probability=probability,
            touchpoints=[
                TouchCredit(channel=t.channel, attention_credit=None) for t in journey.touches
            ],
            warnings=warnings_for(model.manifest.encoder, journey),
        )
        for journey, probability in zip(journeys, members.mean(0).tolist(), strict=True)
    ]
    if as_of is not None and (maturity := model.maturity(table, as_of)) is not None:
        chances = still_to_come(members.mean(0), maturity)
        for row in np.flatnonzero(~table.converted & ~np.isnan(table.last_touch_times)):
            results[row].pending_probability = float(chances[row])
    if attention is not None:
        credit = _by_journey(attention.credit.mean(0), table, journeys)
        for result, shares in zip(results, credit, strict=True):
            for touch, share in zip(result.touchpoints, shares, strict=True):
                touch.attention_credit = share
    if "incremental" in parts:
        _add_incremental(results, model, table, journeys, members)
    if "neurons" in parts:
        _add_neurons(results, attention, table, journeys)
    if not {"ensemble", "mc_dropout", "distributions"}.isdisjoint(parts):
        _add_uncertainty(results, model, table, members, parts)
    return results


def _add_incremental(
    results: list[Result],
    model: Model,
    table: JourneyTable,
    journeys: Sequence[Journey],
    members: Floats,
) -> None:
    if not model.scores_empty_journeys:
        for result in results:
            result.baseline_share = None
            for touch in result.touchpoints:
                touch.incremental_credit = touch.incremental_interval = None
        return
    shares = incremental_shares(model, table, members)
    low, high = np.quantile(shares.members, INTERVAL, axis=0)
    columns = (_by_journey(values, table, journeys) for values in (shares.ensemble, low, high))
    baselines = (1.0 - np.bincount(table.owners, shares.ensemble, len(table))).tolist()
    for result, baseline, *of_journey in zip(results, baselines, *columns, strict=True):
        result.baseline_share = baseline
        for touch, share, least, most in zip(result.touchpoints, *of_journey, strict=True):
            touch.incremental_credit, touch.incremental_interval = share, (least, most)


def _add_neurons(
    results: list[Result],
    attention: Attention | None,
    table: JourneyTable,
    journeys: Sequence[Journey],
) -> None:
    for result in results:
        result.neurons = None
    if attention is None or attention.by_neuron is None or attention.neuron_weights is None:
        return
    by_neuron = (_by_journey(values, table, journeys) for values in attention.by_neuron)
    for result, weights, *rows in zip(results, attention.neuron_weights.T, *by_neuron, strict=True):
        if result.touchpoints:
            total = weights @ np.array(rows)
            result.neurons = NeuronAttention(
                attention=rows, weights=weights.tolist(), total=total.tolist()
            )


def _add_uncertainty(
    results: list[Result],
    model: Model,
    table: JourneyTable,
    members: Floats,
    parts: Collection[Part],
) -> None:
    blocks: dict[str, Sequence[Spread | None]] = {}
    if "mc_dropout" in parts or "distributions" in parts:
        passes, nothing = model.dropout_probabilities(table), [None] * len(table)
        if "mc_dropout" in parts:
            blocks["mc_dropout"] = nothing if passes is None else spreads(passes)
        if "distributions" in parts:
            by_pass = nothing if passes is None else passes.T.tolist()
            for result, each, every in zip(results, members.T.tolist(), by_pass, strict=True):
                result.distributions = Distributions(ensemble=each, mc_dropout=every)
    ensemble = spreads(members)
    if "ensemble" in parts:
        blocks["ensemble"] = ensemble
    if blocks and len(members) == 1:
        for result in results:
            result.warnings.append(ONE_MEMBER)
    for row, result in enumerate(results if blocks else ()):
        result.uncertainty = Uncertainty(
            needs_review=ensemble[row].holds(model.threshold),
            **{name: block[row] for name, block in blocks.items()},
        )


def _by_journey(
    values: Floats, table: JourneyTable, journeys: Sequence[Journey]
) -> list[list[float]]:
    """Cut packed values into journeys. Touches after the conversion come last, and get zero."""
    packed = values.tolist()
    return [
        packed[end - length : end] + [0.0] * (len(journey.touches) - length)
        for journey, end, length in zip(
            journeys, table.ends.tolist(), table.lengths.tolist(), strict=True
        )
    ]
