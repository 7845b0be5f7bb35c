"""The answer for each journey: its probability, its touches' credit, and how sure that is."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from swanpath.credit.attention import Attention, attend
from swanpath.credit.learned import incremental_shares
from swanpath.credit.novelty import warnings_for
from swanpath.credit.uncertainty import INTERVAL, Spread, spreads
from swanpath.domain.journey import Journey
from swanpath.learning.arrays import Floats
from swanpath.learning.model import Model
from swanpath.learning.table import JourneyTable, tabulate

Part = Literal["incremental", "ensemble", "mc_dropout", "distributions", "neurons"]
DEFAULT_PARTS: tuple[Part, ...] = ("incremental", "ensemble", "mc_dropout")

# Bounds the arrays that hold every member's or pass's answer.
_JOURNEYS_AT_ONCE = 250


class TouchCredit(BaseModel):
    channel: str
    attention_credit: float = Field(description="Where the network looked; not what caused it.")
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
    mc_dropout: list[float] = Field(description="Each pass's probability.")


class NeuronAttention(BaseModel):
    """Inside the first member."""

    attention: list[list[float]] = Field(description="For each neuron, over the touches.")
    weights: list[float] = Field(description="For each neuron.")
    total: list[float] = Field(description="For each touch.")


class Result(BaseModel):
    """A part that was not asked for is left unset; one that the model cannot give is null."""

    journey_id: str | None
    probability: float
    baseline_share: float | None = Field(
        default=None, description="The share of the probability that needed no ad."
    )
    touchpoints: list[TouchCredit]
    uncertainty: Uncertainty | None = None
    distributions: Distributions | None = None
    neurons: NeuronAttention | None = None
    warnings: list[str]


def attribute(model: Model, journeys: Sequence[Journey], parts: Collection[Part]) -> list[Result]:
    return [
        result
        for start in range(0, len(journeys), _JOURNEYS_AT_ONCE)
        for result in _attribute(model, journeys[start : start + _JOURNEYS_AT_ONCE], parts)
    ]


def _attribute(model: Model, journeys: Sequence[Journey], parts: Collection[Part]) -> list[Result]:
    table = tabulate(journeys)
    attention = attend(model.networks, table)
    members = model.manifest.calibration(attention.logits)
    results = [
        Result(
            journey_id=journey.id,
            probability=probability,
            touchpoints=[
                TouchCredit(channel=touch.channel, attention_credit=share)
                for touch, share in zip(journey.touches, credit, strict=True)
            ],
            warnings=warnings_for(model.manifest.encoder, journey),
        )
        for journey, probability, credit in zip(
            journeys,
            members.mean(0).tolist(),
            _by_journey(attention.credit.mean(0), table, journeys),
            strict=True,
        )
    ]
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
    results: list[Result], attention: Attention, table: JourneyTable, journeys: Sequence[Journey]
) -> None:
    by_neuron = (_by_journey(values, table, journeys) for values in attention.by_neuron)
    for result, weights, *rows in zip(results, attention.neuron_weights.T, *by_neuron, strict=True):
        result.neurons = None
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
    blocks = {}
    if "mc_dropout" in parts or "distributions" in parts:
        passes = model.dropout_probabilities(table)
        if "mc_dropout" in parts:
            blocks["mc_dropout"] = spreads(passes)
        if "distributions" in parts:
            for result, each, every in zip(results, members.T, passes.T, strict=True):
                result.distributions = Distributions(
                    ensemble=each.tolist(), mc_dropout=every.tolist()
                )
    ensemble = spreads(members)
    if "ensemble" in parts:
        blocks["ensemble"] = ensemble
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
