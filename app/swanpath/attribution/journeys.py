"""The answer for each journey: its probability, its touches' credit, and how sure that is."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from swanpath.attribution.attention import Attention, attend
from swanpath.attribution.novelty import Novelty
from swanpath.attribution.shapley import incremental_shares
from swanpath.attribution.uncertainty import ONE_MEMBER, spreads
from swanpath.columnar.arrays import Floats
from swanpath.columnar.table import JourneyTable, tabulate
from swanpath.credit.estimator import interval_of
from swanpath.domain.journey import Journey
from swanpath.model.delays import still_to_come
from swanpath.model.ensemble import Model, pieces_of
from swanpath.schemas.attribution import (
    Distributions,
    NeuronAttention,
    Part,
    Spread,
)
from swanpath.timelines.credit import timeline_shares
from swanpath.timelines.curves import TimelineCurves

# Bounds the arrays that hold every member's or pass's answer.
_JOURNEYS_AT_ONCE, _TOUCHES_AT_ONCE = 250, 5_000

# The fields that a `Result` has set. Objects would take longer to make than the networks do.
_Draft = dict[str, Any]


def drafts_for(
    model: Model,
    journeys: Sequence[Journey],
    parts: Collection[Part],
    as_of: float | None = None,
    stitched: Mapping[str | None, Sequence[Journey]] | None = None,
) -> list[_Draft]:
    """Returns the fields of each journey's `Result`. `as_of` is by default the model's own, and
    `stitched` has all journeys of their users."""
    as_of = model.manifest.config.as_of if as_of is None else as_of
    results, novelty = [], Novelty(model.manifest.encoder)
    lengths = np.array([len(one.touches) for one in journeys], np.int64)
    costs = lengths.clip(math.ceil(_TOUCHES_AT_ONCE / _JOURNEYS_AT_ONCE))
    for rows in pieces_of(costs, _TOUCHES_AT_ONCE) if journeys else ():
        some = journeys[rows[0] : rows[-1] + 1]
        results += _attribute(model, some, parts, as_of, stitched or {}, novelty)
    return results


def _attribute(
    model: Model,
    journeys: Sequence[Journey],
    parts: Collection[Part],
    as_of: float | None,
    stitched: Mapping[str | None, Sequence[Journey]],
    novelty: Novelty,
) -> list[_Draft]:
    table = tabulate(journeys)
    attention = attend(model.networks, table)
    logits = model.networks.member_logits(table) if attention is None else attention.logits
    members = model.manifest.calibration(logits)
    means = members.mean(0)
    lengths = np.array([len(journey.touches) for journey in journeys], np.int64)
    ends = np.cumsum(lengths)
    # Touches after the conversion come last, and get zero.
    credit = np.full(ends[-1], None if attention is None else 0.0)
    if attention is not None:
        shifts = (ends - lengths - table.ends + table.lengths)[table.owners]
        credit[np.arange(len(shifts)) + shifts] = attention.credit.mean(0)
    channels = [touch.channel for journey in journeys for touch in journey.touches]
    touches = [
        {"channel": channel, "attention_credit": share}
        for channel, share in zip(channels, credit.tolist(), strict=True)
    ]
    columns = (means.tolist(), (ends - lengths).tolist(), ends.tolist())
    results: list[_Draft] = [
        {
            "journey_id": journey.id,
            "probability": probability,
            "touchpoints": touches[start:end],
            "warnings": warnings,
        }
        for journey, warnings, probability, start, end in zip(
            journeys, novelty.of_each(journeys, table), *columns, strict=True
        )
    ]
    if as_of is not None and (maturity := model.maturity(table, as_of)) is not None:
        chances = still_to_come(means, maturity).tolist()
        for row in np.flatnonzero(~table.converted & ~np.isnan(table.last_touch_times)).tolist():
            results[row]["pending_probability"] = chances[row]
    if "incremental" in parts:
        is_timed = np.array([model.curves is not None and _is_timed(one) for one in journeys])
        if not is_timed.all():
            rows = np.flatnonzero(~is_timed)
            theirs, own = list(compress(results, ~is_timed)), list(compress(journeys, ~is_timed))
            some = table.take(rows) if is_timed.any() else table
            _add_incremental(theirs, model, some, own, members[:, rows])
        if model.curves is not None and is_timed.any():
            theirs, own = list(compress(results, is_timed)), list(compress(journeys, is_timed))
            _add_from_timelines(theirs, model.curves, own, stitched)
    if "neurons" in parts:
        _add_neurons(results, attention, table, journeys)
    if not {"ensemble", "mc_dropout", "distributions"}.isdisjoint(parts):
        _add_uncertainty(results, model, table, members, parts)
    return results


def _add_incremental(
    results: list[_Draft],
    model: Model,
    table: JourneyTable,
    journeys: Sequence[Journey],
    members: Floats,
) -> None:
    if not model.scores_empty_journeys:
        for result in results:
            result["baseline_share"] = None
            for touch in result["touchpoints"]:
                touch["incremental_credit"] = touch["incremental_interval"] = None
        return
    shares = incremental_shares(model, table, members)
    low, high = interval_of(shares.members)
    columns = (_by_journey(values, table, journeys) for values in (shares.ensemble, low, high))
    baselines = (1.0 - np.bincount(table.owners, shares.ensemble, len(table))).tolist()
    for result, baseline, *of_journey in zip(results, baselines, *columns, strict=True):
        result["baseline_share"], result["controls"] = baseline, "other-journeys"
        for touch, share, least, most in zip(result["touchpoints"], *of_journey, strict=True):
            touch["incremental_credit"], touch["incremental_interval"] = share, (least, most)
            touch["evidence"] = "unchecked"


def _is_timed(journey: Journey) -> bool:
    return not journey.touches or journey.touches[0].time is not None


def _add_from_timelines(
    results: list[_Draft],
    curves: TimelineCurves,
    journeys: Sequence[Journey],
    stitched: Mapping[str | None, Sequence[Journey]],
) -> None:
    """Adds the timelines' credit. An open journey is taken to order after the usual gap."""
    findings, every, people = curves.findings, list(journeys), list(range(len(journeys)))
    for person, journey in enumerate(journeys):
        earlier = earlier_journeys(journey, stitched.get(journey.user_id, []))
        every, people = [*every, *earlier], [*people, *[person] * len(earlier)]
    table, rows = tabulate(every), np.arange(len(journeys))
    given = np.array([one.converted_at for one in every], np.float64)
    last = table.last_touch_times
    ordered_at = np.where(table.converted & np.isnan(given), last, given)
    moments = np.nan_to_num(np.where(table.converted, ordered_at, last + findings.usual_gap))[rows]
    figures, carried = np.zeros((3, len(table.owners))), np.zeros(len(rows))
    for credit in timeline_shares(curves, table, np.array(people), ordered_at, rows, moments):
        assert credit.bounds is not None
        mean, (less, more) = credit.shares[0], credit.bounds
        low, high = interval_of(credit.shares[1:])
        ends = (np.minimum(low, mean) - less).clip(0), (np.maximum(high, mean) + more).clip(max=1)
        figures[:, credit.touches] = mean, *ends
        is_earlier = credit.touches >= table.ends[rows[-1]]
        carried += np.bincount(credit.orders, mean * is_earlier, len(rows))
    columns = (_by_journey(values, table.take(rows), journeys) for values in figures)
    for result, journey, earlier_share, *of_journey in zip(
        results, journeys, carried.tolist(), *columns, strict=True
    ):
        result["baseline_share"], result["carried_share"] = 1.0 - sum(of_journey[0]), earlier_share
        result["controls"] = "own-timeline"
        for touch, given, share, least, most in zip(
            result["touchpoints"], journey.touches, *of_journey, strict=True
        ):
            touch["incremental_credit"], touch["incremental_interval"] = share, (least, most)
            touch["evidence"] = findings.evidence_for(given.channel, given.kind)


def earlier_journeys(journey: Journey, of_user: Sequence[Journey]) -> Sequence[Journey]:
    """Returns the journeys before this one in `of_user`. Their touches may carry over."""
    ids = [one.id for one in of_user]
    is_stitched = journey.lookback is not None and journey.id in ids
    return of_user[: ids.index(journey.id)] if is_stitched else []


def _add_neurons(
    results: list[_Draft],
    attention: Attention | None,
    table: JourneyTable,
    journeys: Sequence[Journey],
) -> None:
    for result in results:
        result["neurons"] = None
    if attention is None or attention.by_neuron is None or attention.neuron_weights is None:
        return
    by_neuron = (_by_journey(values, table, journeys) for values in attention.by_neuron)
    for result, weights, *rows in zip(results, attention.neuron_weights.T, *by_neuron, strict=True):
        if result["touchpoints"]:
            total = weights @ np.array(rows)
            result["neurons"] = NeuronAttention(
                attention=rows, weights=weights.tolist(), total=total.tolist()
            )


def _add_uncertainty(
    results: list[_Draft],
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
                result["distributions"] = Distributions(ensemble=each, mc_dropout=every)
    ensemble = spreads(members)
    if "ensemble" in parts:
        blocks["ensemble"] = ensemble
    if blocks and len(members) == 1:
        for result in results:
            result["warnings"].append(ONE_MEMBER)
    for row, result in enumerate(results if blocks else ()):
        result["uncertainty"] = {
            **{name: block[row] for name, block in blocks.items()},
            "needs_review": ensemble[row].holds(model.threshold),
        }


def _by_journey(
    values: Floats, table: JourneyTable, journeys: Sequence[Journey]
) -> list[list[float]]:
    """Splits packed values by journey. Touches after the conversion come last, and get zero."""
    packed = values.tolist()
    return [
        packed[end - length : end] + [0.0] * (len(journey.touches) - length)
        for journey, end, length in zip(
            journeys, table.ends.tolist(), table.lengths.tolist(), strict=True
        )
    ]
