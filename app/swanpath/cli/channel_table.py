"""A report in the terminal: as a table, CSV or JSON."""

from collections.abc import Iterator, Sequence

from swanpath.cli.terminal import figure, print_data, print_table, say, span, warn
from swanpath.reports.exports import to_csv
from swanpath.schemas.reports import Amounts, Estimate, MethodReport, Report, Row

_THIN = "*"
_INTERVAL = "90% interval"


def print_report(report: Report, kind: str, strict: bool) -> None:
    sections = [report, *report.other_methods]
    if kind == "table":
        _print_table(report, sections)
    else:
        print_data(to_csv(report) if kind == "csv" else report.model_dump_json(indent=2) + "\n")
    warnings = (text for section in sections for text in section.warnings)
    warn(warnings, apart=kind != "table", strict=strict)


def _print_table(report: Report, sections: Sequence[MethodReport]) -> None:
    """The first method in full, and the conversions of the others beside it."""
    has_spend = any(row.spend is not None for row in report.rows)

    def cells(amounts: Sequence[Amounts]) -> Iterator[tuple[str, str]]:
        """Each with the name of its column."""
        for section, own in zip(sections, amounts, strict=True):
            is_learned = section.baseline.conversions_interval is not None
            yield section.method, figure(own.conversions)
            if is_learned:
                yield _INTERVAL, span(own.conversions_interval if isinstance(own, Estimate) else ())
            if section is report:
                yield "value", figure(own.value)
            if section is report and has_spend:
                row = own if isinstance(own, Row) else None
                yield "spend", figure(row.spend if row else None)
                yield "ROAS", figure(row.roas if row else None)
                if is_learned:
                    yield _INTERVAL, span(row.roas_interval if row else None)

    lines: list[tuple[str, Sequence[Amounts]]] = [
        ((rows[0].key or "(none)") + (f" {_THIN}" if rows[0].too_little_data else ""), rows)
        for rows in zip(*(section.rows for section in sections), strict=True)
    ]
    for label, part in (("(no ad)", "baseline"), ("(unattributed)", "unattributed")):
        amounts = [getattr(section, part) for section in sections]
        if any(one.conversions for one in amounts):
            lines.append((label, amounts))
    totals = [section.total for section in sections]

    say(f"Conversions credited, and their value under {report.method}")
    print_table(
        [report.by, *(name for name, _ in cells(totals))],
        ([label, *(cell for _, cell in cells(own))] for label, own in [*lines, ("Total", totals)]),
    )
    if report.still_expected is not None:
        more = report.still_expected.conversions
        say(f"Open journeys are expected to bring {more:,.0f} more conversions.")
    if any(row.too_little_data for row in report.rows):
        say(f"{_THIN} Too few conversions to rely on.")
