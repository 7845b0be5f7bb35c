"""From a dataset's sums to a report: rows, 90% intervals, warnings and the finding."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from swanpath.domain.training import TrainingConfig
from swanpath.model.arrays import Floats
from swanpath.reports.evidence import OTHER_JOURNEYS, Verdict, after_tests, fatal_verdict, of_row
from swanpath.reports.finding import ModelQuality, find
from swanpath.reports.formats import named
from swanpath.reports.sums import Correction, Credit, Sums
from swanpath.schemas.models import Check
from swanpath.schemas.reports import (
    LEARNED,
    PERIODS,
    Amounts,
    Estimate,
    Method,
    MethodReport,
    Report,
    ReportQuery,
    Row,
)

THIN_BELOW = 30


@dataclass(frozen=True)
class ReportModel:
    """The model behind the learned methods."""

    id: str
    config: TrainingConfig
    checks: list[Check]

    @property
    def warnings(self) -> list[str]:
        return [check.message for check in self.checks if check.status != "pass"]


def what_to_sum(query: ReportQuery, dataset_zone: str) -> ReportQuery:
    """Queries that need the same sums get the same answer here."""
    needed = {*query.method, query.compare} if query.method[0] == "incremental" else {*query.method}
    given = query.model_dump(mode="json", by_alias=True, exclude={"compare"}, exclude_none=True)
    zone = query.timezone or dataset_zone
    given["calibrated"] = query.calibrated and "incremental" in needed
    return ReportQuery.model_validate(given | {"method": sorted(needed), "timezone": zone})


def build_report(
    sums: Sums, query: ReportQuery, zone: str, model: ReportModel | None, complete_to: float
) -> Report:
    if model is not None and "incremental" in sums.credit and fatal_verdict(model.checks):
        _bring_within_reach(sums)
    order = _row_order(sums, sums.credit[query.method[0]], by_key=query.by in PERIODS)
    sections = {method: _section(sums, method, query.by, order, model) for method in sums.credit}
    first, *others = (sections[method] for method in query.method)
    quality = quality_of(sums, model, first) if model and first.method in LEARNED else None
    return Report(
        **dict(first),
        by=query.by,
        timezone=zone,
        other_methods=others,
        top_paths=sums.top_paths,
        matched_conversions=sums.matched,
        finding=find(first, sections.get(query.compare, first), query.by, quality),
        complete_to=complete_to,
    )


def half_widths(
    squares: Floats, members: Floats, config: TrainingConfig, are_draws: bool
) -> Floats:
    """Who converts is chance: a Poisson sum, whose variance is `squares`. The members' own sums
    show the model's."""
    if len(members) == 1:
        return np.asarray(ndtri(0.95) * np.sqrt(squares))
    from_model = members.var(0, ddof=1) * inflation(config, are_draws)
    return np.asarray(stdtrit(len(members) - 1, 0.95) * np.sqrt(squares + from_model))


def inflation(config: TrainingConfig, are_draws: bool) -> float:
    """A member sees a share f of the users. Such estimates scatter (1 - f) / f times as much, in
    variance, as the whole data's estimate would over new data. A posterior's draws need nothing."""
    share = 1 if are_draws else config.recipe.own_share
    return share / (1 - share) if share < 1 else 1


def _section(
    sums: Sums, method: Method, by: str, order: list[int], model: ReportModel | None
) -> MethodReport:
    credit, warnings = sums.credit[method], list(_about_data(sums))
    if method == "time-decay" and sums.lacks_ages:
        warnings.append("Journeys with no times have no ages, so their touches get equal shares.")
    ends = model_id = controls = still_expected = None
    verdicts: list[Verdict | None] = [None] * len(sums.keys)
    if model is not None and method in LEARNED:
        ends, model_id = _intervals(credit, model.config), model.id
        warnings += [*model.warnings, *_about_model(sums, model, credit)]
    if model is not None and method == "incremental":
        controls, verdicts = model.config.controls, list(_verdicts(sums, credit, by, model))
        if fatal_verdict(model.checks):
            ends = _reach(sums, credit)
    if credit.correction is not None:
        warnings += _about_experiments(credit, credit.correction)
    if credit.expected is not None:
        # Each is worth the mean of those seen.
        more = credit.expected.sum()
        still_expected = Amounts(conversions=more, value=more * sums.mean_value)
    return MethodReport(
        method=method,
        model_id=model_id,
        controls=controls,
        warnings=warnings,
        rows=[_row(sums, credit, n, _estimate(credit, ends, n), verdicts[n]) for n in order],
        baseline=_estimate(credit, ends, -1),
        unattributed=Amounts(
            conversions=sums.unattributed.conversions - credit.carried.conversions,
            value=sums.unattributed.value - credit.carried.value,
        ),
        total=sums.total,
        still_expected=still_expected,
        experiments=credit.correction.tests if credit.correction else [],
    )


def _intervals(credit: Credit, config: TrainingConfig) -> Floats:
    """[2, 2, columns]: the lower ends, and the upper."""
    assert credit.squares is not None
    assert credit.members is not None
    correction = credit.correction
    squares = credit.squares * (correction.retained if correction else 1)
    widths = half_widths(squares, credit.members, config, credit.doubts is not None)
    if correction is not None:
        # What rests on tests does not suffer from the model's having few members.
        rest = correction.variances + credit.squares - squares
        widths = np.hypot(widths, ndtri(0.95) * np.sqrt(rest.clip(0)))
    if credit.doubts is None:
        return np.stack([credit.sums - widths, credit.sums + widths])
    less, more = credit.doubts
    # Where the figure is half of what a channel seems to have earned, so is its error.
    halved = (1 + less / credit.sums.clip(1e-9)).clip(max=2)
    halved[:, -1] = 1
    lower = credit.sums - less - widths
    # Only an experiment can show that ads lose conversions.
    lower = np.where(credit.sums < -1e-9, lower, lower.clip(0))
    return np.stack([lower, np.maximum(credit.sums + more + halved * widths, lower)])


def _verdicts(sums: Sums, credit: Credit, by: str, model: ReportModel) -> Iterator[Verdict]:
    findings, fatal = sums.coverage and sums.coverage.timelines, fatal_verdict(model.checks)
    correction = credit.correction
    for place, key in enumerate(sums.keys):
        if fatal or not findings or credit.by_channel is None:
            own = fatal or OTHER_JOURNEYS
        else:
            settled = correction.settled if correction and by != "channel" else []
            own = of_row(findings, by, key, credit.by_channel[:, place], settled)
        yield own if correction is None else after_tests(own, by, correction.retained[place])


def _reach(sums: Sums, credit: Credit) -> Floats:
    """The intervals of a model that has failed: anything, but for what experiments have found."""
    ends, correction = np.stack([np.zeros_like(credit.sums), _most(sums)]), credit.correction
    if correction is None:
        return ends
    widths = np.multiply.outer([-1, 1], ndtri(0.95) * np.sqrt(correction.variances))
    narrowed = credit.sums + correction.retained * (ends - credit.sums) + widths
    return np.asarray(narrowed.clip(*ends))


def _most(sums: Sums) -> Floats:
    """No row can have earned more than it touched, and the baseline no more than all rows did."""
    credited = sums.credit["incremental"].sums.sum(1, keepdims=True)
    return np.hstack([sums.reached, credited])


def _bring_within_reach(sums: Sums) -> None:
    """For a model that has failed, whose credit may be any number."""
    credit, most = sums.credit["incremental"], _most(sums)

    def within(figures: Floats) -> Floats:
        rows, credited = figures[:, :-1].clip(0, most[:, :-1]), most[:, -1:]
        rows *= np.minimum(credited / rows.sum(1, keepdims=True).clip(1e-9), 1)
        return np.hstack([rows, (credited - rows.sum(1, keepdims=True)).clip(0)])

    credit.sums, credit.expected = within(credit.sums), None
    if credit.correction is not None:
        credit.correction.before = within(credit.correction.before)


def _row_order(sums: Sums, credit: Credit, by_key: bool) -> list[int]:
    def rank(place: int) -> tuple[float, bool, str]:
        size = 0 if by_key else -round(float(credit.sums[0, place]), 9)
        return size, sums.keys[place] is None, sums.keys[place] or ""

    return sorted(range(len(sums.keys)), key=rank)


def _row(
    sums: Sums, credit: Credit, place: int, estimate: Estimate, verdict: Verdict | None
) -> Row:
    spend = None if np.isnan(sums.spend[place]) else float(sums.spend[place])
    earned, values = estimate.conversions > 0, estimate.value_interval
    correction = credit.correction
    is_corrected = correction is not None and correction.variances[0, place] > 0
    return Row(
        **dict(estimate),
        key=sums.keys[place],
        spend=spend,
        cost_per_conversion=spend / estimate.conversions if earned and spend is not None else None,
        roas=estimate.value / spend if spend else None,
        roas_interval=(values[0] / spend, values[1] / spend) if spend and values else None,
        too_little_data=bool(sums.reached[0, place] < THIN_BELOW),
        evidence=None if verdict is None else verdict.evidence,
        evidence_note=None if verdict is None else verdict.note,
        uncalibrated_conversions=correction.before[0, place]
        if correction and is_corrected
        else None,
    )


def _estimate(credit: Credit, ends: Floats | None, column: int) -> Estimate:
    conversions, value = credit.sums[:, column].tolist()
    if ends is None:
        return Estimate(conversions=conversions, value=value)
    of_conversions, of_value = ends[..., column].T.tolist()
    return Estimate(
        conversions=conversions,
        value=value,
        conversions_interval=of_conversions,
        value_interval=of_value,
        still_expected=None if credit.expected is None else credit.expected[column],
    )


def quality_of(sums: Sums, model: ReportModel, section: MethodReport) -> ModelQuality:
    assert sums.coverage is not None
    if section.controls == "own-timeline":
        # The other checks are about the networks, which have no part in this credit.
        members = sums.credit["incremental"].members
        return ModelQuality(
            members=1 if members is None else len(members),
            failed_a_check=fatal_verdict(model.checks) is not None,
            may_be_noise=False,
            has_warnings=bool(model.warnings),
            learned_keys={row.key for row in section.rows if row.key is not None},
        )
    has_skill = any(check.name == "skill" and check.status == "pass" for check in model.checks)
    return ModelQuality(
        members=model.config.members,
        failed_a_check=any(check.status == "fail" for check in model.checks),
        # It predicts no better than chance allows, or never saw what fewer ads would do.
        may_be_noise=not has_skill or sums.coverage.saw_one_length,
        has_warnings=bool(model.warnings),
        learned_keys=set(sums.coverage.learned_keys),
    )


def _about_data(sums: Sums) -> Iterator[str]:
    if (
        lost := sums.total.conversions - sums.matched
    ) > sums.total.conversions / 2 and sums.stitched:
        cause = (
            "Few visits carry the account's id: send it at each sign-in and with each order."
            if sums.has_links
            else "Touches and orders probably go by different kinds of id, such as a device and an "
            "account. Import rows that have both, or send links."
        )
        counts = f"{lost:,.10g} of {sums.total.conversions:,.10g} conversions"
        yield f"{counts} found no person with a touch. {cause}"
    if sums.unmatched_spend:
        yield f"The spend on {named(sums.unmatched_spend)} matches no channel of the touches."
    if sums.unpaid_channels:
        yield f"The spend table has nothing for {named(sums.unpaid_channels)}, which may be free."
    if unvalued := sums.unvalued_conversions:
        yield f"{unvalued:,.10g} conversions have no value, and count as 1 each."
    if stray := sums.valued_others:
        yield f"{stray:,.10g} journeys have a value but did not convert; that value is left out."
    if partial := [key for key, is_so in zip(sums.keys, sums.partly_priced, strict=True) if is_so]:
        yield f"Only some touches of {named(partial)} have a cost, so their return is overstated."


def _about_experiments(credit: Credit, correction: Correction) -> Iterator[str]:
    yield from correction.warnings
    if credit.sums[0, -1] < min(correction.before[0, -1], 0) - 0.5:
        yield (
            "The experiments find more conversions than there were to credit, so the baseline is "
            "negative. Channels that feed one another can do that: each gets what it passes on."
        )


def _about_model(sums: Sums, model: ReportModel, credit: Credit) -> Iterator[str]:
    assert sums.coverage is not None
    if credit.by_channel is not None:
        if credit.by_channel[-1].any():
            yield "Some channels are new to the model, and get no credit until it is updated."
        return
    if model.config.members == 1:
        yield "With one member, the intervals leave out the model's own uncertainty."
    for field, unknown in sums.coverage.unknown_labels.items():
        if unknown:
            yield (
                f"The model saw too little of the {field} {named(unknown)} in training, "
                "so that credit is a guess from the others."
            )
