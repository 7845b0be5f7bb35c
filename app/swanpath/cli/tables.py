"""Formats numbers and times, and prints tables and lists of fields."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import rich.table
from rich.console import Console
from rich.text import Text

from swanpath.cli.terminal import printable, say

# Formats of numbers. Counts may be fractional.
AMOUNT, WHOLE, COUNT, SHARE = ",.2f", ",.0f", ",.12g", ".1%"
INTERVAL = "90% interval"
# So that a table which is piped, or wider than the terminal, is never cut.
_ENDLESS = 100_000


def figure(number: Any, form: str = AMOUNT) -> str:
    """Formats a number or an interval. None is blank, and text stays as it is."""
    if isinstance(number, list | tuple):
        return " to ".join(figure(end, form) for end in number)
    return "" if number is None else number if isinstance(number, str) else format(number, form)


def count(number: float) -> str:
    return format(number, COUNT)


def moment(time: str | None) -> str | None:
    return time and f"{time[:10]} {time[11:16]} UTC"


@dataclass(frozen=True)
class Column:
    """Holds figures if it has a `form`, and else words. A field such as `created_at` is a time."""

    field: str | Callable[[Any], object]
    title: str | None = None
    form: str | None = None

    @property
    def heading(self) -> str:
        return str(self.field).replace("_", " ") if self.title is None else self.title

    def cell(self, row: Any) -> str:
        value: Any = self.field(row) if callable(self.field) else row.get(self.field)
        if isinstance(value, bool):
            return "yes" if value else "no"
        if self.form is not None:
            return figure(value, self.form)
        if isinstance(self.field, str) and self.field.endswith(("_at", "time")):
            value = moment(value)
        return ", ".join(value) if isinstance(value, list) else value or ""


class Table:
    """When called, it prints a row for each item, or any `empty` text if there are none."""

    def __init__(self, *columns: Column, empty: str | None = None) -> None:
        self._columns, self._empty = columns, empty

    def __call__(self, rows: Iterable[Any]) -> None:
        table = rich.table.Table(box=None, pad_edge=False)
        for column in self._columns:
            heading = Text(printable(column.heading))
            table.add_column(heading, justify="left" if column.form is None else "right")
        for row in rows:
            table.add_row(*(Text(printable(column.cell(row))) for column in self._columns))
        if self._empty and not table.rows:
            say(self._empty)
        else:
            Console(width=_ENDLESS, highlight=False).print(table)


def print_fields(fields: dict[str, object]) -> None:
    """Prints each name beside its value, unless that is None."""
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None:
            say(f"{name:{width}}  {value}")
