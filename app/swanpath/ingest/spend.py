"""A file of spend, as ad platforms and people write them, to a row for each day."""

import calendar
import contextlib
import datetime
import io
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.money import Exchange
from swanpath.ingest.cells import Conventions
from swanpath.ingest.column_names import plain
from swanpath.ingest.columns import Layout, familiarity
from swanpath.ingest.currencies import Converter, without_currency
from swanpath.ingest.diagnostics import Diagnostics
from swanpath.ingest.files.opening import open_table
from swanpath.ingest.files.table import Table
from swanpath.ingest.header import Header
from swanpath.ingest.side_rows import data_cells
from swanpath.runtime.process import scratch_copy
from swanpath.schemas.datasets import Spend
from swanpath.schemas.imports import Mapping, Role

# Of a row that names neither a channel nor a platform.
NO_PLATFORM = "(no channel)"
TOO_MANY_ROWS = (
    f"A spend table can have {limits.SPEND_ROWS:,} rows, one for each day. A series, which has a "
    "column for each channel, holds far more."
)

# Beside the names that imports know. `source` is the platform, and `converted_at` the last day.
_NAMES: dict[Role, list[str]] = {
    "date": "reportingstarts startdate start from week weekof weekstart weekstarting "
    "weekcommencing month period timeperiod byday".split(),
    "converted_at": "reportingends enddate end to until".split(),
    "source": "platform adplatform network publisher vendor source".split(),
    "cost": "totalspend totalcost totalspent spent mediacost mediaspend amount".split(),
}
_NAMING: tuple[Role, ...] = ("channel", "source", "campaign")
_LONGEST_PERIOD = 366


@dataclass(frozen=True)
class SpendFile:
    rows: list[Spend]
    warnings: list[str] = field(default_factory=list)
    # The dataset's, which the file may be the first to name.
    currency: str | None = None


def read_spend(data: bytes, mapping: Mapping, exchange: Exchange) -> SpendFile:
    """Returns the file's spend with a row for each day. One bad row refuses the file."""
    usual, own = familiarity(mapping), {name for names in _NAMES.values() for name in names}

    def known(cells: Sequence[str]) -> int:
        names = (plain(without_currency(cell[:200])) for cell in cells[:2000])
        return usual(cells) + len(own.intersection(names))

    with scratch_copy(io.BytesIO(data)) as file:
        table = open_table(file, file.parent, mapping, known, pad_rows=True)
        layout, diagnostics = _layout(table, mapping), Diagnostics()
        converter = Converter(exchange, table, layout)
        parts = list(_rows(table, Conventions(table, layout, mapping, diagnostics), converter))
    if not sum(map(len, parts)):
        raise InvalidInput('The file has no rows. To clear the table, send {"rows": []} as JSON.')
    rows = pl.concat(parts)
    length_of = _period(layout, rows, diagnostics)
    entries: list[Spend] = []
    for first, last, channel, platform, campaign, region, cost, currency, _ in rows.iter_rows():
        start = datetime.date.fromordinal(int(first))
        days = length_of(start) if last is None else int(last - first) + 1
        if len(entries) + days > limits.SPEND_ROWS:
            raise InvalidInput(TOO_MANY_ROWS)
        platform = None if channel else platform or NO_PLATFORM
        for day in (start + datetime.timedelta(n) for n in range(days)):
            noon = calendar.timegm((*day.timetuple()[:3], 12, 0, 0))
            daily = cost * converter.exchange.rate(currency, noon) / days
            entries.append(Spend(day, str(channel or platform), campaign, daily, platform, region))
    return SpendFile(entries, table.warnings + diagnostics.warnings, converter.currency)


def _layout(table: Table, mapping: Mapping) -> Layout:
    names = [without_currency(name) for name in table.header]
    header = Header(names, table.first_rows(), mapping)
    columns = header.assign(("date", "channel", "campaign", "cost", "currency", "region"))
    for role, usual in _NAMES.items():
        for name in (name for name in usual if name in header.plain):
            columns.setdefault(role, header.plain.index(name))
    # Beside a day, these are the dates of its campaign.
    if header.plain[columns.get("date", 0)] not in _NAMES["date"]:
        columns.pop("converted_at", None)
    if not (columns.keys() >= {"date", "cost"} and columns.keys() & _NAMING):
        raise InvalidInput(
            "No line names the columns date, channel and cost (campaign is optional, and a "
            "platform or a campaign will do for the channel). A table with a column for each "
            "channel is a series."
        )
    return Layout("touches", table.header, columns, features=[])


def _rows(table: Table, conventions: Conventions, converter: Converter) -> Iterator[pl.DataFrame]:
    count = 0
    for number, chunk in enumerate(table.chunks()):
        cells = data_cells(chunk, conventions, not number, conventions.layout.columns["date"])
        dates = cells.raw("date")
        months = cells.parsed("date", dates, first_of_month)
        first = cells.day("date") if months.null_count() == len(months) else months
        cells.refuse(first.is_null() & dates.is_not_null(), "date", "it is no month, as others are")
        last = cells.day("converted_at").fill_null(cells.parsed("date", dates, _end_of_month))
        cells.refuse(
            ~(last - first).is_between(0, _LONGEST_PERIOD),
            "converted_at",
            "it is not within a year after the start",
        )
        channel, platform, campaign = map(cells.label, _NAMING)
        cost = cells.amount("cost")
        cells.require(first, "date")
        role = next(filter(cells.has, _NAMING))
        cells.require(channel.fill_null(platform) if role != "campaign" else campaign, role)
        cells.require(cost, "cost")
        rows = cells.good(
            first=first,
            last=last,
            channel=channel,
            platform=platform,
            campaign=campaign,
            region=cells.region("region"),
            cost=cost,
            currency=converter.codes_of_costs(cells, cost),
        )
        cells.diagnostics.require_no_bad_rows()
        if (count := count + len(rows)) > limits.SPEND_ROWS:
            raise InvalidInput(TOO_MANY_ROWS)
        yield rows


def first_of_month(text: str) -> int | None:
    """The first day of a month that is written with no day."""
    for form in ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%b-%Y"):
        with contextlib.suppress(ValueError):
            return datetime.date(*time.strptime(text, form)[:3]).toordinal()
    return None


def _end_of_month(text: str) -> int | None:
    first = first_of_month(text)
    return first and first + _days_in_month(datetime.date.fromordinal(first)) - 1


def _days_in_month(day: datetime.date) -> int:
    return calendar.monthrange(day.year, day.month)[1]


def _period(
    layout: Layout, rows: pl.DataFrame, diagnostics: Diagnostics
) -> Callable[[datetime.date], int]:
    """Returns a function from the first day of a row with no last day to its number of days."""
    name = layout.plain("date")
    days = rows["first"].unique().sort().cast(pl.Int64)
    are_firsts = all(datetime.date.fromordinal(day).day == 1 for day in days)
    is_pattern = len(days) > 2 and rows["last"].is_null().all()
    steps = days.diff().drop_nulls()
    is_weekly = (steps % 7 == 0).all() and steps.min() == 7
    if are_firsts and (name == "month" or is_pattern):
        unit = "month"
    elif name.startswith("week") or (is_pattern and is_weekly):
        unit = "week"
    else:
        return lambda day: 1
    if not name.startswith(unit):
        diagnostics.warn(f"The dates are a {unit} apart, so each row was spread over its {unit}.")
    return _days_in_month if unit == "month" else lambda day: 7
