"""Whether a file writes the day or the month first, by all of its dates."""

from typing import NamedTuple

import polars as pl

from swanpath.domain.errors import InvalidInput
from swanpath.ingest.diagnostics import Diagnostics
from swanpath.ingest.files.table import LINE, Table
from swanpath.ingest.parsing import order_shown_by
from swanpath.schemas.imports import DateOrder

_DATE = r"^(?:[A-Za-z]{3,9},? )?([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.] ?([0-9]{4}|[0-9]{2})\b"
_REMEDY = "set `date_order` to day-first or month-first"
_MONTH = 31


class Undecided(Exception):
    """The file can be read in two ways. Skipping rows would not help."""


class _Date(NamedTuple):
    first: int
    second: int
    year: int

    def day(self, order: DateOrder) -> int:
        """A count of days that is good enough to compare spans."""
        day, month = (self.first, self.second)[:: 1 if order == "day-first" else -1]
        return (self.year % 100 * 12 + month) * _MONTH + day


class _Seen(NamedTuple):
    line: int
    text: str


def date_order_of(table: Table, places: list[int], diagnostics: Diagnostics) -> DateOrder:
    """All of the file is searched: two exports that were joined may differ."""
    dates = _dates_in(table, places)
    showing: dict[DateOrder, list[_Date]] = {}
    for date in sorted(dates, key=dates.__getitem__):
        if order := order_shown_by(date.first, date.second):
            showing.setdefault(order, []).append(date)
    if not showing:
        raise Undecided(f"every date in the file fits both day first and month first; {_REMEDY}")
    if len(showing) > 1:
        one, other = (dates[shown[0]] for shown in showing.values())
        raise Undecided(
            f"the file has dates in both orders, as {one.text!r} on line {one.line} and "
            f"{other.text!r} on line {other.line} show; {_REMEDY}"
        )
    ((order, deciding),) = showing.items()
    _doubt_a_slip(dates, order, deciding, diagnostics)
    return order


def _doubt_a_slip(
    dates: dict[_Date, _Seen], order: DateOrder, deciding: list[_Date], diagnostics: Diagnostics
) -> None:
    """One mistyped date must not scatter the days of a month over a year."""
    other: DateOrder = "month-first" if order == "day-first" else "day-first"
    rest = [date for date in dates if max(date.first, date.second) <= 12]
    if len(rest) < 3 or len(deciding) > max(1, len(rest) // 4):
        return
    days, other_days = ([date.day(way) for date in rest] for way in (order, other))
    if max(days) - min(days) <= 4 * (max(other_days) - min(other_days)):
        return
    seen, said = dates[deciding[0]], order.replace("-", " ")
    if min(other_days) - _MONTH <= deciding[0].day(order) <= max(other_days) + _MONTH:
        raise InvalidInput(
            f"this date can only be {said}, but the others lie far closer together if they are "
            f"{other.replace('-', ' ')}; correct it, or {_REMEDY}",
            f"line {seen.line}, {seen.text!r}",
            code="ambiguous-value",
        )
    diagnostics.warn(
        f"All dates were read {said} because of {seen.text!r} on line {seen.line}. If that one is "
        f"mistyped, {_REMEDY}."
    )


def _dates_in(table: Table, places: list[int]) -> dict[_Date, _Seen]:
    dates: dict[_Date, _Seen] = {}
    for chunk in table.chunks():
        for place in places:
            found = chunk.cells.select(
                pl.col(str(place)).str.extract_groups(_DATE).struct.unnest().cast(pl.Int64),
                LINE,
                text=pl.col(str(place)).str.head(60),
            )
            firsts = found.drop_nulls().unique(["1", "2", "3"], keep="first")
            for first, second, year, line, text in firsts.iter_rows():
                dates.setdefault(_Date(first, second, year), _Seen(line, text))
    return dates
