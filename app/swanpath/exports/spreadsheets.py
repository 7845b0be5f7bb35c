"""A report as CSV, and cells that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Sequence
from datetime import date

from swanpath.schemas.reports import Amounts, MethodReport, Report, Row, Unit

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_FIGURES: dict[Unit, tuple[str, ...]] = {
    "conversions": (
        *("conversions", "conversions_low", "conversions_high"),
        *("value", "cost_per_conversion", "roas"),
    ),
    "value": ("value", "value_low", "value_high", "roas", "roas_low", "roas_high"),
}


def to_csv(report: Report) -> str:
    """`kind` tells rows from the sums and the warnings, whatever a channel is called."""
    sections: list[MethodReport] = [report, *report.other_methods]
    prefixes = [f"{section.method}_" for section in sections] if report.other_methods else [""]
    names = [prefix + figure for prefix in prefixes for figure in _FIGURES[report.unit]]
    header = ["kind", "key", *names, "spend", "too_little_data"]
    # Of the first method that has it.
    pending = next((section for section in sections if section.still_expected), None)
    header += ["still_expected"] if pending else []
    judged = next((section for section in sections if section.controls), None)
    header += ["evidence", "evidence_note"] if judged else []
    is_calibrated = judged is not None and bool(judged.experiments)
    header += ["uncalibrated_conversions"] * is_calibrated
    header += ["period"] * bool(report.over)
    file, source = io.StringIO(), source_of(report)
    writer = csv.writer(file)
    # These come last, so that the released columns keep their places.
    writer.writerow([*header, *source, *(("estimator", "paid", "shared") if judged else ())])

    def write(*cells: object, of: Row | None = None) -> None:
        last = (of.estimator, _flag(of.paid), _flag(of.shared)) if of else (None,) * 3
        blanks = [None] * (len(header) - len(cells))
        writer.writerow([*cells, *blanks, *source.values(), *(last if judged else ())])

    for place, rows in enumerate(zip(*(section.rows for section in sections), strict=True)):
        figures = [figure for row in rows for figure in _cells(row, report.unit)]
        thin = _flag(rows[0].too_little_data)
        expected = [pending.rows[place].still_expected] if pending else []
        own = judged.rows[place] if judged else None
        more = [*expected, *([own.evidence, as_text(own.evidence_note)] if own else [])]
        more += [own.uncalibrated_conversions] if own and is_calibrated else []
        more += [rows[0].period] * bool(report.over)
        kind = "row" if any(row.measured for row in rows) else "not-measured"
        write(kind, as_text(rows[0].key), *figures, rows[0].spend, thin, *more, of=own)
    for kind in (
        "baseline",
        "unattributed",
        *["filtered_out"] * bool(report.filtered_out),
        "total",
    ):
        figures = [
            one for section in sections for one in _cells(getattr(section, kind), report.unit)
        ]
        write(
            kind, None, *figures, None, None, *([_still_expected(pending, kind)] if pending else [])
        )
    for told in report.self_reports:
        for one in told.rows:
            write(told.source, as_text(one.channel), *_cells(one, report.unit))
    for warning in dict.fromkeys(text for section in sections for text in section.warnings):
        write("warning", as_text(warning))
    return file.getvalue()


def source_columns(
    dataset: str | None,
    dates: Sequence[date | None],
    model_id: str | None,
    lookback_days: float | None,
    amount_name: str = "value",
) -> dict[str, str | None]:
    """They end every row of a CSV, so that a part which is pasted elsewhere still says them."""
    first, last = (None if day is None else day.isoformat() for day in dates)
    lookback = None if lookback_days is None else f"{lookback_days:g}"
    names = ("dataset", "first_day", "last_day", "model_id", "lookback_days")
    source = dict(zip(names, (as_text(dataset), first, last, model_id, lookback), strict=True))
    # Or a margin in the column `value` would pass for revenue.
    return source if amount_name == "value" else source | {"amount": as_text(amount_name)}


def source_of(report: Report) -> dict[str, str | None]:
    model_id = next((one.model_id for one in (report, *report.other_methods) if one.model_id), None)
    dates = (report.first_day, report.last_day)
    return source_columns(report.dataset, dates, model_id, report.lookback_days, report.amount)


def _still_expected(section: MethodReport, kind: str) -> float | None:
    assert section.still_expected is not None
    parts = {
        "baseline": section.baseline.still_expected,
        "total": section.still_expected.conversions,
    }
    return parts.get(kind)


def _cells(amounts: Amounts, unit: Unit) -> list[float | None]:
    figures = dict(amounts) if getattr(amounts, "measured", True) else {}
    for name in (unit, "roas"):
        ends = figures.get(f"{name}_interval") or (None, None)
        figures[f"{name}_low"], figures[f"{name}_high"] = ends
    return [figures.get(name) for name in _FIGURES[unit]]


def _flag(is_so: bool | None) -> str | None:
    return None if is_so is None else "true" if is_so else "false"


def as_text(text: str | None) -> str | None:
    """A spreadsheet would run a cell that starts like a formula."""
    if text and (text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)):
        return f"'{text}"
    return text
