"""What a report shows, in a sentence. It claims no more than the intervals support."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass

from scipy.special import stdtrit

from swanpath.formats import UNITS, amount, counted, named, ratio
from swanpath.schemas.reports import METHOD_NAMES, Estimate, Finding, MethodReport, Row, Unit

_NORMAL_90 = 1.645  # The normal distribution's 95th percentile.


@dataclass(frozen=True)
class ModelQuality:
    """The soundness of the model behind a report."""

    members: int
    failed_a_check: bool
    may_be_noise: bool
    has_warnings: bool
    learned_keys: Collection[str]


@dataclass(frozen=True)
class _Gap:
    """The excess of a rule's credit for a row over the model's."""

    row: Row
    paid: float
    size: float
    margin: float


def find(
    main: MethodReport, rule: MethodReport, noun: str, quality: ModelQuality | None
) -> Finding:
    """Returns the finding. `main` is compared with `rule`, and `noun` is what a row stands for."""
    if not main.total.conversions and (spend := sum(row.spend or 0 for row in main.rows)):
        return _finding(f"These dates have a spend of {amount(spend)}, and no conversions.", "")
    measured = [row.measured for row in main.rows]
    main, rule = (
        one.model_copy(update={"rows": list(itertools.compress(one.rows, measured))})
        for one in (main, rule)
    )
    if main.total.conversions == main.unattributed.conversions:
        return _finding("No conversion here had a touch, so there is nothing to credit.", "")
    if all(row.key is None for row in main.rows):
        return _finding(f"No touch here has a {noun}.", "Group by channel instead.")
    if quality is not None and quality.failed_a_check:
        return _finding(
            "This model failed a check, so do not move budget on its numbers.",
            "The warnings below say what went wrong and what to do.",
        )
    if main.method != "incremental" or quality is None:
        return _description(main, noun)
    if quality.members == 1:
        return _finding(
            f"A model of one member cannot tell whether any {noun} is overpaid.",
            "Its intervals leave out its own uncertainty. Train one with more members.",
        )
    if quality.may_be_noise:
        return _finding(
            f"This data cannot show whether any {noun} is overpaid.",
            "The model's credit may be noise. The warnings below say why.",
        )
    if bounded := [row.key for row in main.rows if row.estimator == "bounds"]:
        return _finding(
            f"This log of visits can only bound what {named(bounded)} added.",
            "A visit says little of the ads that prompted it. The warnings say what data would "
            "allow more.",
        )
    has_returns = any(row.roas and row.evidence != "doubtful" for row in main.rows)
    if main.controls == "spend" and has_returns:
        return find_best_return(main, noun, "conversions")
    doubtful = [row.key for row in main.rows if row.evidence == "doubtful"]
    if len(doubtful) == len(main.rows):
        return _finding(
            f"This data cannot show what any {noun} added.",
            "Every row is doubtful. Their notes say why, and what would settle it.",
        )
    found = _overpayment(main, rule, noun, quality) or _no_verdict(main, rule, noun)
    if doubtful:
        found.evidence += f" Doubtful, and so not judged: {named(doubtful)}."
    if nameless := _largest_if_nameless(main):
        found.evidence += (
            f" The most credit, {amount(nameless.conversions)}, goes to touches with no {noun}."
        )
    return found


def find_best_return(main: MethodReport, noun: str, unit: Unit) -> Finding:
    """Returns a mix model's finding, which names a row only if its iROAS is clearly best."""
    paid = [row for row in main.rows if row.spend and row.measured]
    trusted = [row for row in paid if row.evidence != "doubtful"]
    caused, total = (sum(getattr(one, unit) for one in some) for some in (paid, [main.total]))
    if not trusted or not total:
        return _finding("This data cannot show what the spend added.", "Each row's note says why.")
    evidence = (
        f"The rows with spend together caused about {caused / total:.0%} of the {UNITS[unit]}."
    )
    if doubtful := [row.key for row in paid if row.evidence == "doubtful"]:
        evidence += f" Doubtful, and so not judged: {named(doubtful)}."

    def for_the_money(row: Row) -> list[float]:
        ends = row.value_interval if unit == "value" else row.conversions_interval
        return [one / (row.spend or 1) for one in (getattr(row, unit), *(ends or (0, 0)))]

    best, *others = sorted(trusted, key=for_the_money, reverse=True)
    beaten = [row for row in others if for_the_money(row)[2] < for_the_money(best)[1]]
    if any(row.shared for row in paid):
        return _finding(
            "The mix model measures whole channels, and shares them out here.", evidence
        )
    if not beaten:
        return _finding(
            f"No {noun} can be shown to bring more for its spend than another.", evidence
        )
    worst = beaten[-1]
    if best.roas is not None and worst.roas is not None:
        evidence = f"Their returns are {ratio(best.roas)} and {ratio(worst.roas)}. {evidence}"
    return _finding(f"{best.key} brings more for its spend than {worst.key}.", evidence, best.key)


def _largest_if_nameless(main: MethodReport) -> Row | None:
    top = max(main.rows, key=lambda row: row.conversions)
    return top if top.key is None else None


def _finding(headline: str, evidence: str, key: str | None = None) -> Finding:
    return Finding(headline=headline, evidence=evidence, key=key)


def _overpayment(
    main: MethodReport, rule: MethodReport, noun: str, quality: ModelQuality
) -> Finding | None:
    """Returns a finding if the rule clearly overpays a row. A rule hands out the baseline too, and
    so overpays nearly every row: one is named only if its share is also too large."""
    credited = sum(row.conversions for row in main.rows) - _room_above(main.baseline)
    scale = min(max(credited / max(sum(row.conversions for row in rule.rows), 1e-9), 0), 1)
    in_share, in_all = _gaps(main, rule, scale), _gaps(main, rule, 1)
    eligible = [
        gap
        for gap in in_share
        if gap.row.key in quality.learned_keys
        and not gap.row.too_little_data
        and gap.row.evidence != "doubtful"
    ]
    if not eligible or credited <= 0:
        return None
    # Of many rows, some lie outside their 90% intervals by chance (Bonferroni).
    quantiles = stdtrit(quality.members - 1, [1 - 0.05 / len(eligible), 0.95])
    clear = [gap for gap in eligible if gap.size > gap.margin * quantiles[0] / quantiles[1]]
    if not clear:
        return None
    top = max(clear, key=lambda gap: gap.size)
    most = " most" if len(main.rows) > 1 and _leads(top, in_share) and _leads(top, in_all) else ""
    verb = "seems to overpay" if quality.has_warnings else "overpays"
    return _finding(
        f"{METHOD_NAMES[rule.method]} {verb} {top.row.key}{most}.",
        f"It gives this {noun} {counted(top.paid, 'conversion')}; {_effect(top.row)}.",
        top.row.key,
    )


def _effect(row: Row) -> str:
    """Describes a row's effect. An interval that holds zero does not show even the sign."""
    low, high = row.conversions_interval or (0, 0)
    if low <= 0 <= high:
        return f"the model cannot tell its effect from zero (90% interval {_interval(row)})"
    return f"the model estimates that it added {_with_interval(row)}"


def _gaps(main: MethodReport, rule: MethodReport, scale: float) -> list[_Gap]:
    """Returns each row's gap. The margin adds the rule's own error, at most its square root."""
    return [
        _Gap(
            row=row,
            paid=other.conversions,
            size=scale * other.conversions - row.conversions,
            margin=math.hypot(
                _room_above(row), scale * _NORMAL_90 * math.sqrt(max(other.conversions, 0))
            ),
        )
        for row, other in zip(main.rows, rule.rows, strict=True)
    ]


def _leads(top: _Gap, gaps: list[_Gap]) -> bool:
    least = next(gap.size - gap.margin for gap in gaps if gap.row is top.row)
    return all(least > gap.size + gap.margin for gap in gaps if gap.row is not top.row)


def _no_verdict(main: MethodReport, rule: MethodReport, noun: str) -> Finding:
    baseline, evidence = main.baseline, "That does not show that the two methods agree."
    if (baseline.conversions_interval or (0, 0))[0] > 0:
        evidence = (
            "It does hand out the conversions that needed no ad, which the model puts at "
            f"{_with_interval(baseline)}."
        )
    return _finding(
        f"{METHOD_NAMES[rule.method]} cannot be shown to favour any one {noun}.", evidence
    )


def _description(main: MethodReport, noun: str) -> Finding:
    top = max((row for row in main.rows if row.key is not None), key=lambda row: row.conversions)
    caveat = (
        "Attention shows where the model looked"
        if main.method == "attention"
        else "A rule only shares out conversions"
    )
    if nameless := _largest_if_nameless(main):
        return _finding(
            f"{METHOD_NAMES[main.method]} gives {amount(nameless.conversions)} of "
            f"{counted(main.total.conversions, 'conversion')} to touches with no {noun}.",
            f"Of those that have one, {top.key} gets the most: {amount(top.conversions)}. "
            f"{caveat}: it does not say what a {noun} added.",
        )
    return _finding(
        f"{METHOD_NAMES[main.method]} credits {top.key} with {amount(top.conversions)} of "
        f"{counted(main.total.conversions, 'conversion')}.",
        f"{caveat}: it does not say what a {noun} added.",
        top.key,
    )


def _room_above(estimate: Estimate) -> float:
    interval = estimate.conversions_interval
    return 0 if interval is None else interval[1] - estimate.conversions


def _with_interval(estimate: Estimate) -> str:
    return f"{amount(estimate.conversions)} (90% interval {_interval(estimate)})"


def _interval(estimate: Estimate) -> str:
    return " to ".join(map(amount, estimate.conversions_interval or ()))
