"""A report as a table in the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from swanpath.cli.terminal import plain
from swanpath.credit.report.document import Amounts, Estimate, Report, Row

_THIN = "*"
# So that a table which is piped, or wider than the terminal, is never cut.
_ENDLESS = 10_000


def print_report(report: Report) -> None:
    """The first method in full, and the conversions of the others beside it."""
    sections = [report, *report.other_methods]
    has_intervals = report.baseline.conversions_interval is not None
    has_spend = any(row.spend is not None for row in report.rows)
    names = [
        report.method,
        *["90% interval"] * has_intervals,
        "value",
        *["spend", "ROAS"] * has_spend,
    ]
    table = Table(box=None, pad_edge=False)
    table.add_column(plain(report.by))
    for name in (*names, *(section.method for section in report.other_methods)):
        table.add_column(name, justify="right")

    def add(label: str, amounts: Sequence[Amounts]) -> None:
        first, *others = amounts
        interval = first.conversions_interval if isinstance(first, Estimate) else None
        money = (first.spend, first.roas) if isinstance(first, Row) else (None, None)
        table.add_row(
            plain(label),
            _figure(first.conversions),
            *[" to ".join(map(_figure, interval or ()))] * has_intervals,
            _figure(first.value),
            *list(map(_figure, money)) * has_spend,
            *(_figure(other.conversions) for other in others),
        )

    for rows in zip(*(section.rows for section in sections), strict=True):
        add((rows[0].key or "(none)") + (f" {_THIN}" if rows[0].too_little_data else ""), rows)
    for label, part in (("(no ad)", "baseline"), ("(unattributed)", "unattributed")):
        amounts = [getattr(section, part) for section in sections]
        if any(one.conversions for one in amounts):
            add(label, amounts)
    add("Total", [section.total for section in sections])

    console = Console(width=_ENDLESS, highlight=False)
    console.print(f"Conversions credited, and their value under {report.method}")
    console.print(table)
    if report.still_expected is not None:
        more = report.still_expected.conversions
        console.print(f"Open journeys are expected to bring {more:,.0f} more conversions.")
    if any(row.too_little_data for row in report.rows):
        console.print(f"{_THIN} Too few conversions to rely on.")
    for warning in dict.fromkeys(text for section in sections for text in section.warnings):
        console.print(plain(f"Warning: {warning}"))


def _figure(number: float | None) -> str:
    return "" if number is None else f"{number:,.2f}"
