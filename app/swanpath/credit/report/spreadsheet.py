"""A report as CSV, with the methods side by side."""

import csv
import io

from swanpath.credit.report.document import Amounts, Estimate, MethodReport, Report, Row

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_FIGURES = (
    "conversions",
    "conversions_low",
    "conversions_high",
    "value",
    "cost_per_conversion",
    "roas",
)


def to_csv(report: Report) -> str:
    """`kind` tells rows from the sums and the warnings, whatever a channel is called."""
    sections: list[MethodReport] = [report, *report.other_methods]
    prefixes = [f"{section.method}_" for section in sections] if report.other_methods else [""]
    names = [prefix + figure for prefix in prefixes for figure in _FIGURES]
    header = ["kind", "key", *names, "spend", "too_little_data"]
    # Of the first method that has it.
    outlook = next((section for section in sections if section.still_expected), None)
    header += ["still_expected"] if outlook else []
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(header)
    for place, rows in enumerate(zip(*(section.rows for section in sections), strict=True)):
        figures = [figure for row in rows for figure in _figures(row)]
        thin = "true" if rows[0].too_little_data else "false"
        expected = [outlook.rows[place].still_expected] if outlook else []
        writer.writerow(["row", as_text(rows[0].key), *figures, rows[0].spend, thin, *expected])
    for kind in ("baseline", "unattributed", "total"):
        figures = [figure for section in sections for figure in _figures(getattr(section, kind))]
        expected = [_still_expected(outlook, kind)] if outlook else []
        writer.writerow([kind, None, *figures, None, None, *expected])
    for warning in dict.fromkeys(text for section in sections for text in section.warnings):
        writer.writerow(["warning", as_text(warning), *[None] * (len(header) - 2)])
    return file.getvalue()


def _still_expected(section: MethodReport, kind: str) -> float | None:
    assert section.still_expected is not None
    parts = {
        "baseline": section.baseline.still_expected,
        "total": section.still_expected.conversions,
    }
    return parts.get(kind)


def _figures(amounts: Amounts) -> list[float | None]:
    interval = amounts.conversions_interval if isinstance(amounts, Estimate) else None
    returns = (amounts.cost_per_conversion, amounts.roas) if isinstance(amounts, Row) else None
    return [
        amounts.conversions,
        *(interval or (None, None)),
        amounts.value,
        *(returns or (None, None)),
    ]


def as_text(text: str | None) -> str | None:
    """A spreadsheet would run a cell that starts like a formula."""
    if text and (text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)):
        return f"'{text}"
    return text
