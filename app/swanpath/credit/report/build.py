"""Puts a report together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

import numpy as np

from swanpath.credit.learned import LearnedMethod, Shares
from swanpath.credit.report import cautions
from swanpath.credit.report.document import Amounts, Estimate, MethodReport, Report, Row
from swanpath.credit.report.ledger import Ledger
from swanpath.credit.report.methods import Converters, Credit
from swanpath.credit.report.outlook import Outlook, expected_by_key
from swanpath.credit.report.paths import top_paths
from swanpath.credit.report.query import LEARNED, PERIODS, Method, ReportQuery
from swanpath.credit.report.slicing import Slice, slice_of
from swanpath.learning.arrays import Bools, Ints
from swanpath.learning.model import Model

THIN_BELOW = 30


@dataclass(frozen=True)
class Advisor:
    """The model behind the learned methods."""

    id: str
    model: Model
    warnings: list[str]
    # For those rows of the ledger. It is the slow part, so the caller may remember it.
    shares: Callable[[LearnedMethod, Ints], Shares]
    outlook: Outlook | None


def build_report(ledger: Ledger, query: ReportQuery, zone: str, advisor: Advisor | None) -> Report:
    part = slice_of(ledger, query, ZoneInfo(zone))
    converters = Converters(ledger, part)
    # Rules first, so that one which refuses does so before any slow work.
    in_turn = sorted(query.method, key=lambda method: method in LEARNED)
    credit = {
        method: _credit(method, ledger, part, converters, query, advisor) for method in in_turn
    }
    order = _row_order(part, credit[query.method[0]], by_key=query.by in PERIODS)
    thin = converters.reached() < THIN_BELOW
    about_data = list(cautions.about_data(ledger, part))

    def section(method: Method) -> MethodReport:
        warnings, model_id = list(about_data), None
        if method == "time-decay":
            warnings += cautions.about_ages(converters.table)
        if advisor is not None and credit[method].half_widths is not None:
            model_id = advisor.id
            warnings += [*advisor.warnings, *cautions.about_model(advisor.model, converters.table)]
        return MethodReport(
            method=method,
            model_id=model_id,
            warnings=warnings,
            rows=[_row(part, credit[method], key, thin[key]) for key in order],
            baseline=_estimate(credit[method], -1),
            unattributed=_amounts(ledger, part.in_range & (ledger.eligible == 0)),
            total=_amounts(ledger, part.in_range),
            still_expected=_still_expected(ledger, credit[method]),
        )

    first, *others = map(section, query.method)
    paths = top_paths(ledger, part.in_range, query.top_paths)
    return Report(**dict(first), by=query.by, timezone=zone, other_methods=others, top_paths=paths)


def _credit(
    method: Method,
    ledger: Ledger,
    part: Slice,
    converters: Converters,
    query: ReportQuery,
    advisor: Advisor | None,
) -> Credit:
    if method != "incremental" and method != "attention":
        return converters.by_rule(method, query)
    assert advisor is not None
    credit = converters.by_model(
        advisor.shares(method, ledger.converters), advisor.model.manifest.config
    )
    if advisor.outlook is None:
        return credit
    sample = advisor.outlook.sample(part)
    return replace(
        credit, expected=expected_by_key(ledger, part, sample, advisor.shares(method, sample.rows))
    )


def _still_expected(ledger: Ledger, credit: Credit) -> Amounts | None:
    """Each is worth the mean of those seen."""
    if credit.expected is None:
        return None
    seen, conversions = ledger.conversions.sum(), credit.expected.sum()
    return Amounts(
        conversions=conversions, value=conversions * ledger.revenue.sum() / seen if seen else 0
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


def _amounts(ledger: Ledger, rows: Bools) -> Amounts:
    return Amounts(conversions=ledger.conversions[rows].sum(), value=ledger.revenue[rows].sum())
