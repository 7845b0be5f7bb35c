"""A spend table as a user sends it: JSON rows, or a CSV file."""

import csv
import datetime
import io
import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationError

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.spend import Spend
from swanpath.ingest.journeys import Strict
from swanpath.ingest.values import Amount, Text

_REQUIRED = {"date", "channel", "cost"}
_PLAIN_NUMBER = re.compile(r"\d+(\.\d+)?([eE][+-]?\d+)?")
# In a file that does not use commas between cells, 1.234 may well mean a thousand and more.
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def _iso_date(value: object) -> object:
    if not isinstance(value, str) or not re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        raise ValueError("write the date as YYYY-MM-DD")
    return value


IsoDate = Annotated[datetime.date, BeforeValidator(_iso_date)]


class SpendIn(Strict):
    date: IsoDate
    channel: Text
    campaign: Text | None = None
    cost: Amount

    def to_spend(self) -> Spend:
        return Spend(self.date, self.channel, self.campaign, self.cost)


class SpendTable(Strict):
    rows: list[SpendIn] = Field(max_length=limits.SPEND_ROWS)


def read_csv(data: bytes) -> list[Spend]:
    """Rows above the header and empty rows are skipped. Whatever is doubtful is refused."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput("The file is not UTF-8. Save it as 'CSV UTF-8'.") from None
    for separator in ",;\t":
        lines = _lines(text, separator)
        for _, cells in lines:
            header = [cell.lower() for cell in cells]
            if _REQUIRED.issubset(header):
                return _rows(header, lines, separator)
    raise InvalidInput("No line names the columns date, channel and cost (campaign is optional).")


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InvalidInput(str(error), field=f"line {reader.line_num}") from None


def _rows(header: list[str], lines: Iterator[tuple[int, list[str]]], separator: str) -> list[Spend]:
    for name in SpendIn.model_fields:
        if header.count(name) > 1:
            raise InvalidInput(f"Two columns are called {name}. Remove one.")
    rows: list[Spend] = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InvalidInput("it has more cells than the header", field=f"line {number}")
        if len(rows) == limits.SPEND_ROWS:
            raise InvalidInput(f"A spend table can have {limits.SPEND_ROWS:,} rows.")
        named = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        rows.append(_row(named, f"line {number}", separator))
    if not rows:
        raise InvalidInput('The file has no rows. To clear the table, send {"rows": []} as JSON.')
    return rows


def _row(cells: dict[str, str], line: str, separator: str) -> Spend:
    cost = cells.get("cost", "")
    if not _PLAIN_NUMBER.fullmatch(cost) or (separator != "," and _MAYBE_THOUSANDS.fullmatch(cost)):
        remedy = "write a plain number with two decimals, such as 1234.50"
        raise InvalidInput(remedy, field=f"{line}, cost")
    given = {name: cells[name] for name in SpendIn.model_fields if name in cells}
    try:
        return SpendIn.model_validate(given | {"cost": float(cost)}).to_spend()
    except ValidationError as error:
        fault = error.errors()[0]
        message = fault["msg"].removeprefix("Value error, ")
        raise InvalidInput(message, field=f"{line}, {fault['loc'][0]}") from None
