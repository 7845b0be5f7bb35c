"""The answer for each journey: its probability, its touches' credit, and how sure that is."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from swanpath.attribution.attention import Attention, attend
from swanpath.attribution.shapley import incremental_shares
from swanpath.attribution.timelines import timeline_shares
from swanpath.attribution.uncertainty import INTERVAL, ONE_MEMBER, spreads
from swanpath.domain.journey import FeatureValue, Journey, Touch
from swanpath.model.arrays import Floats
from swanpath.model.curves import Curves
from swanpath.model.delays import still_to_come
from swanpath.model.encoder import CategoryField, Encoder, NumberField
from swanpath.model.ensemble import Model
from swanpath.model.table import JourneyTable, tabulate
from swanpath.schemas.attribution import (
    Distributions,
    NeuronAttention,
    Part,
    Result,
    Spread,
    TouchCredit,
    Uncertainty,
)

# Bounds the arrays that hold every member's or pass's answer.
_JOURNEYS_AT_ONCE = 250

_Field = CategoryField | NumberField

_MOST_WARNINGS = 20


def attribute_journeys(
    model: Model,
    journeys: Sequence[Journey],
    parts: Collection[Part],
    as_of: float | None = None,
    stitched: Mapping[str | None, Sequence[Journey]] | None = None,
) -> list[Result]:
    """`as_of` is by default the model's own. `stitched` has all journeys of their users."""
    as_of = model.manifest.config.as_of if as_of is None else as_of
    results = []
    for start in range(0, len(journeys), _JOURNEYS_AT_ONCE):
        some = journeys[start : start + _JOURNEYS_AT_ONCE]
        results += _attribute(model, some, parts, as_of, stitched or {})
    return results


def _attribute(
    model: Model,
    journeys: Sequence[Journey],
    parts: Collection[Part],
    as_of: float | None,
    stitched: Mapping[str | None, Sequence[Journey]],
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
            warnings=_novelty_warnings(model.manifest.encoder, journey),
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
        is_timed = np.array([model.curves is not None and _is_timed(one) for one in journeys])
        if not is_timed.all():
            rows = np.flatnonzero(~is_timed)
            theirs, own = [results[row] for row in rows], [journeys[n] for n in rows.tolist()]
            _add_incremental(theirs, model, table.take(rows), own, members[:, rows])
        if model.curves is not None and is_timed.any():
            rows = np.flatnonzero(is_timed)
            theirs, own = [results[row] for row in rows], [journeys[n] for n in rows.tolist()]
            _add_from_timelines(theirs, model.curves, own, stitched)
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
        result.baseline_share, result.controls = baseline, "other-journeys"
        for touch, share, least, most in zip(result.touchpoints, *of_journey, strict=True):
            touch.incremental_credit, touch.incremental_interval = share, (least, most)
            touch.evidence = "unchecked"


def _is_timed(journey: Journey) -> bool:
    return not journey.touches or journey.touches[0].time is not None


def _add_from_timelines(
    results: list[Result],
    curves: Curves,
    journeys: Sequence[Journey],
    stitched: Mapping[str | None, Sequence[Journey]],
) -> None:
    """One that has not converted is taken to do so after the usual time."""
    findings, every, people = curves.findings, list(journeys), list(range(len(journeys)))
    for person, journey in enumerate(journeys):
        earlier = _earlier(journey, stitched.get(journey.user_id, []))
        every, people = [*every, *earlier], [*people, *[person] * len(earlier)]
    table, rows = tabulate(every), np.arange(len(journeys))
    given = np.array([one.converted_at for one in every], np.float64)
    last = table.last_touch_times
    ordered_at = np.where(table.converted & np.isnan(given), last, given)
    moments = np.nan_to_num(np.where(table.converted, ordered_at, last + findings.usual_gap))[rows]
    figures, carried = np.zeros((3, len(table.owners))), np.zeros(len(rows))
    for credit in timeline_shares(curves, table, np.array(people), ordered_at, rows, moments):
        assert credit.doubts is not None
        mean, (less, more) = credit.shares[0], credit.doubts
        low, high = np.quantile(credit.shares[1:], INTERVAL, axis=0)
        ends = (np.minimum(low, mean) - less).clip(0), (np.maximum(high, mean) + more).clip(max=1)
        figures[:, credit.touches] = mean, *ends
        carried += np.bincount(
            credit.orders, mean * (credit.touches >= table.ends[rows[-1]]), len(rows)
        )
    columns = (_by_journey(values, table.take(rows), journeys) for values in figures)
    for result, earlier_share, *of_journey in zip(results, carried.tolist(), *columns, strict=True):
        result.baseline_share, result.carried_share = 1.0 - sum(of_journey[0]), earlier_share
        result.controls = "own-timeline"
        for touch, share, least, most in zip(result.touchpoints, *of_journey, strict=True):
            touch.incremental_credit, touch.incremental_interval = share, (least, most)
            touch.evidence = findings.evidence_for(touch.channel)


def _earlier(journey: Journey, of_user: Sequence[Journey]) -> Sequence[Journey]:
    """`of_user` is in order. Their touches may still be at work."""
    ids = [one.id for one in of_user]
    is_stitched = journey.lookback is not None and journey.id in ids
    return of_user[: ids.index(journey.id)] if is_stitched else []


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


def _novelty_warnings(encoder: Encoder, journey: Journey) -> list[str]:
    """The journey's features must be of the kinds that `input_kinds` gives."""
    return list(dict.fromkeys(_warnings(encoder, journey)))[:_MOST_WARNINGS]


def _warnings(encoder: Encoder, journey: Journey) -> Iterator[str]:
    touches = journey.eligible_touches()
    if late := len(journey.touches) - len(touches):
        yield f"{late} of the touches came after the conversion, and so get no credit."
    if not encoder.shortest <= len(touches) <= encoder.longest:
        yield (
            f"The model was trained on journeys of {encoder.shortest} to {encoder.longest} "
            f"touches, and this one has {len(touches)}: the answer is an extrapolation."
        )
    touch_fields = {field.name: field for field in encoder.touch.all}
    for touch in touches:
        inputs = _inputs_of(touch)
        if "time" not in touch_fields:
            inputs.pop("time", None)
        yield from _compare(touch_fields, inputs)
    yield from _compare(
        {field.name: field for field in encoder.context.all},
        {f"context.{name}": value for name, value in journey.context.items()},
    )
    for age in encoder.age.numbers if touches and not encoder.ages_in_touches else ():
        first, last = touches[0].time, touches[-1].time
        if first is None or last is None:
            yield from _compare({"time": age}, {})
        elif last - first > age.knots[-1]:
            yield "The journey spans more time than any in training: its first touches are capped."


def _inputs_of(touch: Touch) -> dict[str, FeatureValue]:
    plain = {"channel": touch.channel, "campaign": touch.campaign, "time": touch.time}
    given = {name: value for name, value in plain.items() if value is not None}
    return given | {f"features.{name}": value for name, value in touch.features.items()}


def _compare(fields: Mapping[str, _Field], inputs: Mapping[str, FeatureValue]) -> Iterator[str]:
    for name, field in fields.items():
        value = inputs.get(name)
        if value is None:
            if not field.often_missing:
                yield f"{name} is missing, unlike in training: a typical one is assumed."
        elif isinstance(field, CategoryField):
            if value not in field.token_of:
                yield (
                    f"{name} {value!r} was never seen in training, or too rarely to learn: "
                    "its effect is a guess from the others."
                )
        elif not field.knots[0] <= float(value) <= field.knots[-1]:
            yield f"{name} lies outside the range seen in training: the nearest end is used."
    for name in sorted(inputs.keys() - fields.keys()):
        yield f"{name} is not an input of this model, and is ignored."
