"""A report's rows with their methods side by side: chosen for a chart, or paged for a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from swanpath.schemas.reports import MethodReport, Row

Order = Literal["credit", "compared", "difference", "spend", "roas", "name"]

CHARTED = 12
PAGE = 15


@dataclass(frozen=True)
class Line:
    name: str
    main: Row
    compared: Row
    by_method: dict[str, Row]

    @property
    def difference(self) -> float | None:
        if not (self.main.measured and self.compared.measured):
            return None
        return self.compared.conversions - self.main.conversions


@dataclass(frozen=True)
class Sheet:
    """One page of lines. With `others` they add up to the report's rows."""

    lines: list[Line]
    others: list[Line]
    matches: int
    page: int
    pages: int


_ORDERS: dict[Order, Callable[[Line], float | None]] = {
    "credit": lambda line: line.main.conversions if line.main.measured else None,
    "compared": lambda line: line.compared.conversions if line.compared.measured else None,
    "difference": lambda line: line.difference,
    "spend": lambda line: line.main.spend,
    "roas": lambda line: line.main.roas,
}


def lines_of(sections: list[MethodReport], compared: MethodReport, noun: str) -> list[Line]:
    return [
        Line(
            name=f"(no {noun})" if row.key is None else row.key,
            main=row,
            compared=compared.rows[place],
            by_method={section.method: section.rows[place] for section in sections},
        )
        for place, row in enumerate(sections[0].rows)
    ]


def charted(lines: list[Line], named: str | None) -> list[Line]:
    """The largest by either method, and the one that the finding names."""

    def size(line: Line) -> tuple[bool, float]:
        is_named = named is not None and line.main.key == named
        return is_named, max(abs(line.main.conversions), line.compared.conversions)

    return _sorted(sorted(lines, key=size)[-CHARTED:], "credit")


def sheet(lines: list[Line], order: Order, search: str, page: int) -> Sheet:
    found = _sorted([line for line in lines if search.casefold() in line.name.casefold()], order)
    pages = max(math.ceil(len(found) / PAGE), 1)
    page = min(page, pages)
    shown = found[(page - 1) * PAGE : page * PAGE]
    keys = {line.main.key for line in shown}
    others = [line for line in lines if line.main.key not in keys]
    return Sheet(shown, others, len(found), page, pages)


def _sorted(lines: list[Line], order: Order) -> list[Line]:
    if order == "name":
        return sorted(lines, key=lambda line: line.name.casefold())
    figure = _ORDERS[order]
    return sorted(lines, key=lambda line: (figure(line) is None, -(figure(line) or 0)))
