"""Rows that stand beside the data: totals, and a row of units below the header."""

import re

import polars as pl

from swanpath.ingest.columns import Layout
from swanpath.ingest.diagnostics import Diagnostics
from swanpath.ingest.files.table import LINE, TOTAL, TOTAL_WORD, all_as_text
from swanpath.schemas.imports import Role

_UNIT = re.compile(
    r"[(\[].*[)\]]|[-/.: ymdhst]*(yy|dd|hh)[-/.: ymdhstz]*"
    r"|(in )?([$€£¥%#]|usd|eur|gbp|chf|cad|aud|jpy|utc|gmt|ms|s)"
    r"|iso[ -]?8601|(epoch |unix )?(date|time|datetime|timestamp|(milli|micro)?seconds)"
    r"|units?|count|number|currency|text|string|integer|float",
    re.IGNORECASE,
)
_MEASURED: tuple[Role, ...] = (
    *("time", "date", "converted_at", "value", "cost", "count", "conversions", "nulls"),
)
_NAMING: tuple[Role, ...] = (
    *(
        "user_id",
        "journey_id",
        "order_id",
        "path",
        "touchpoints",
        "channel",
        "source",
        "event",
        "type",
    ),
)


def without_side_rows(
    frame: pl.DataFrame, layout: Layout, is_first: bool, diagnostics: Diagnostics
) -> pl.DataFrame:
    return _without(frame, layout, is_first, diagnostics, _totals(frame, layout))


def without_side_rows_by(
    key: int, frame: pl.DataFrame, layout: Layout, is_first: bool, diagnostics: Diagnostics
) -> pl.DataFrame:
    """For a table whose rows of data all have that column. A row with no date may go on after
    the word, as in `Total of all campaigns`; a name may not."""
    total = TOTAL_WORD if key == layout.columns.get("date") else TOTAL
    lacking = pl.col(str(key)).str.contains(total + "|^-+$").fill_null(True)
    totals = frame.filter(lacking).filter(pl.any_horizontal(pl.exclude(LINE).str.contains(total)))
    return _without(frame, layout, is_first, diagnostics, totals[LINE])


def _without(
    frame: pl.DataFrame, layout: Layout, is_first: bool, diagnostics: Diagnostics, totals: pl.Series
) -> pl.DataFrame:
    if is_first and len(frame) and _holds_units(frame, layout):
        diagnostics.warn(f"Line {frame[LINE][0]} gives the columns' units, and was left out.")
        frame = frame[1:]
    if totals.is_empty():
        return frame
    diagnostics.warn(f"Line {totals[0]} is a total of the others, and was left out.")
    diagnostics.tally("Further totals that were left out", len(totals) - 1)
    return frame.remove(pl.col(LINE).is_in(totals.implode()))


def _totals(frame: pl.DataFrame, layout: Layout) -> pl.Series:
    """Their lines. A row that has what its shape needs is data, whatever it is called."""
    cell = {role: pl.col(str(place)) for role, place in layout.columns.items()}
    if layout.shape == "paths":
        lacking = cell["path"].is_null() | cell["path"].cast(pl.String).str.contains(TOTAL)
    elif layout.shape == "journeys":
        lacking = cell["touchpoints"].is_null()
    elif "time" in cell and frame[str(layout.columns["time"])].dtype != pl.String:
        lacking = cell["time"].is_null()
    elif "time" in cell:
        lacking = ~cell["time"].str.contains("[0-9]").fill_null(False)
    else:
        named = [cell[role] for role in ("channel", "source", "event", "type") if role in cell]
        lacking = pl.all_horizontal(True, *(one.is_null() for one in named))
    names_a_total = pl.any_horizontal(False, pl.col(pl.String).str.contains(TOTAL))
    return frame.filter(lacking).filter(names_a_total)[LINE]


def _holds_units(frame: pl.DataFrame, layout: Layout) -> bool:
    row = all_as_text(frame.head(1)).row(0, named=True)
    cells = [text for name, text in row.items() if name != LINE and text]
    if all(text == "-" or _UNIT.fullmatch(text) for text in cells) and not re.search(
        r"\d", "".join(cells)
    ):
        return True
    measured = [row[str(layout.columns[role])] for role in _MEASURED if role in layout.columns]
    texts = [text for text in measured if text and text != "-"]
    if any(re.search(r"\d", text.replace("8601", "")) for text in texts):
        return False
    # Any word may be a unit, as long as the row names no one and nothing.
    is_about_nothing = not any(row[str(layout.columns[r])] for r in _NAMING if r in layout.columns)
    return bool(texts) and (is_about_nothing or all(map(_UNIT.fullmatch, texts)))
