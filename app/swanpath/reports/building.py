"""Puts a report together, with its warnings."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

import numpy as np

from swanpath.attribution.shapley import Shares
from swanpath.model.arrays import Bools, Ints
from swanpath.model.ensemble import Model
from swanpath.model.table import JourneyTable
from swanpath.reports.pending import Pending, expected_by_key
from swanpath.reports.segment import Segment
from swanpath.reports.slicing import Slice, slice_of
from swanpath.reports.sums import Converters, Credit, top_paths
from swanpath.schemas.reports import (
    LEARNED,
    PERIODS,
    Amounts,
    Estimate,
    LearnedMethod,
    Method,
    MethodReport,
    Report,
    ReportQuery,
    Row,
)

THIN_BELOW = 30

_MOST_NAMED = 5


@dataclass(frozen=True)
class ReportModel:
    """The model behind the learned methods."""

    id: str
    model: Model
    warnings: list[str]
    # For those rows of the segment. It is the slow part, so the caller may remember it.
    shares: Callable[[LearnedMethod, Ints], Shares]
    pending: Pending | None


def build_report(
    segment: Segment, query: ReportQuery, zone: str, learned: ReportModel | None
) -> Report:
    part = slice_of(segment, query, ZoneInfo(zone))
    converters = Converters(segment, part)
    # Rules first, so that one which refuses does so before any slow work.
    in_turn = sorted(query.method, key=lambda method: method in LEARNED)
    credit = {
        method: _credit(method, segment, part, converters, query, learned) for method in in_turn
    }
    order = _row_order(part, credit[query.method[0]], by_key=query.by in PERIODS)
    thin = converters.reached() < THIN_BELOW
    of_data = list(about_data(segment, part))

    def section(method: Method) -> MethodReport:
        warnings, model_id = list(of_data), None
        if method == "time-decay":
            warnings += about_ages(converters.table)
        if learned is not None and credit[method].half_widths is not None:
            model_id = learned.id
            warnings += [*learned.warnings, *about_model(learned.model, converters.table)]
        return MethodReport(
            method=method,
            model_id=model_id,
            warnings=warnings,
            rows=[_row(part, credit[method], key, thin[key]) for key in order],
            baseline=_estimate(credit[method], -1),
            unattributed=_amounts(segment, part.in_range & (segment.eligible == 0)),
            total=_amounts(segment, part.in_range),
            still_expected=_still_expected(segment, credit[method]),
        )

    first, *others = map(section, query.method)
    paths = top_paths(segment, part.in_range, query.top_paths)
    return Report(**dict(first), by=query.by, timezone=zone, other_methods=others, top_paths=paths)


def _credit(
    method: Method,
    segment: Segment,
    part: Slice,
    converters: Converters,
    query: ReportQuery,
    learned: ReportModel | None,
) -> Credit:
    if method != "incremental" and method != "attention":
        return converters.by_rule(method, query)
    assert learned is not None
    credit = converters.by_model(
        learned.shares(method, segment.converters), learned.model.manifest.config
    )
    if learned.pending is None:
        return credit
    sample = learned.pending.sample(part)
    return replace(
        credit, expected=expected_by_key(segment, part, sample, learned.shares(method, sample.rows))
    )


def _still_expected(segment: Segment, credit: Credit) -> Amounts | None:
    """Each is worth the mean of those seen."""
    if credit.expected is None:
        return None
    seen, conversions = segment.conversions.sum(), credit.expected.sum()
    return Amounts(
        conversions=conversions, value=conversions * segment.revenue.sum() / seen if seen else 0
    )


def _row_order(part: Slice, credit: Credit, by_key: bool) -> list[int]:
    def rank(key: int) -> tuple[float, bool, str]:
        size = 0 if by_key else -round(float(credit.sums[0, key]), 9)
        return size, part.keys[key] is None, part.keys[key] or ""

    return sorted(np.flatnonzero(part.listed).tolist(), key=rank)


def _row(part: Slice, credit: Credit, key: int, thin: bool) -> Row:
    estimate = _estimate(credit, key)
    spend = None if np.isnan(part.spend[key]) else float(part.spend[key])
    earned, values = estimate.conversions > 0, estimate.value_interval
    return Row(
        **dict(estimate),
        key=part.keys[key],
        spend=spend,
        cost_per_conversion=spend / estimate.conversions if earned and spend is not None else None,
        roas=estimate.value / spend if spend else None,
        roas_interval=(values[0] / spend, values[1] / spend) if spend and values else None,
        too_little_data=bool(thin),
    )


def _estimate(credit: Credit, column: int) -> Estimate:
    conversions, value = credit.sums[:, column].tolist()
    if credit.half_widths is None:
        return Estimate(conversions=conversions, value=value)
    of_conversions, of_value = credit.half_widths[:, column].tolist()
    return Estimate(
        conversions=conversions,
        value=value,
        conversions_interval=(conversions - of_conversions, conversions + of_conversions),
        value_interval=(value - of_value, value + of_value),
        still_expected=None if credit.expected is None else credit.expected[column],
    )


def _amounts(segment: Segment, rows: Bools) -> Amounts:
    return Amounts(conversions=segment.conversions[rows].sum(), value=segment.revenue[rows].sum())


def about_data(segment: Segment, part: Slice) -> Iterator[str]:
    table, has_value = segment.table, ~np.isnan(segment.values)
    if unvalued := segment.conversions[part.in_range & ~has_value].sum():
        yield f"{unvalued:,.10g} conversions have no value, and count as 1 each."
    if stray := table.counts[part.in_range & ~table.converted & (segment.values > 0)].sum():
        yield f"{stray:,.10g} journeys have a value but did not convert; that value is left out."
    if partial := [part.keys[key] for key in np.flatnonzero(part.partly_priced)]:
        yield f"Only some touches of {_named(partial)} have a cost, so their return is overstated."


def about_ages(converters: JourneyTable) -> Iterator[str]:
    if np.isnan(converters.ages()).any():
        yield "Journeys with no times have no ages, so their touches get equal shares."


def about_model(model: Model, converters: JourneyTable) -> Iterator[str]:
    if model.manifest.config.members == 1:
        yield "With one member, the intervals leave out the model's own uncertainty."
    for field in model.manifest.encoder.touch.categories:
        column = converters.touch_columns.get(field.name)
        if field.name in ("channel", "campaign") and column and column.labels:
            used = (column.labels[code] for code in np.unique(column.values) if code >= 0)
            if unknown := [label for label in used if label not in field.token_of]:
                yield (
                    f"The model saw too little of the {field.name} {_named(unknown)} in training, "
                    "so that credit is a guess from the others."
                )


def _named(keys: Iterable[str | None]) -> str:
    names = sorted("the row with no key" if key is None else repr(key) for key in keys)
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
