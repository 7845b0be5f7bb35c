"""A report's rows with their methods side by side: chosen for a chart, or paged for a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from swanpath.schemas.reports import MethodReport, Report, Row, Unit

Order = Literal["credit", "compared", "difference", "spend", "roas", "name"]

CHARTED = 12
PAGE = 15


@dataclass(frozen=True)
class Line:
    name: str
    main: Row
    # None for a series, which no rule can credit.
    compared: Row | None
    by_method: dict[str, Row]
    unit: Unit = "conversions"

    @property
    def credit(self) -> float | None:
        return getattr(self.main, self.unit) if self.main.measured else None

    @property
    def rule_credit(self) -> float | None:
        return self.compared.conversions if self.compared and self.compared.measured else None

    @property
    def difference(self) -> float | None:
        if self.credit is None or self.rule_credit is None:
            return None
        return self.rule_credit - self.credit


@dataclass(frozen=True)
class Sheet:
    """One page of lines. With `others` they add up to the report's rows."""

    lines: list[Line]
    others: list[Line]
    matches: int
    page: int
    pages: int


_ORDERS: dict[Order, Callable[[Line], float | None]] = {
    "credit": lambda line: line.credit,
    "compared": lambda line: line.rule_credit,
    "difference": lambda line: line.difference,
    "spend": lambda line: line.main.spend,
    "roas": lambda line: line.main.roas,
}


def lines_of(report: Report, compared: MethodReport | None, noun: str) -> list[Line]:
    sections = (report, *report.other_methods)
    return [
        Line(
            name=f"(no {noun})" if row.key is None else row.key,
            main=row,
            compared=compared.rows[place] if compared else None,
            by_method={section.method: section.rows[place] for section in sections},
            unit=report.unit,
        )
        for place, row in enumerate(report.rows)
    ]


def charted(lines: list[Line], named: str | None) -> list[Line]:
    """Returns the largest lines by either method, and the one that the finding names."""

    def size(line: Line) -> tuple[bool, float]:
        is_named = named is not None and line.main.key == named
        return is_named, max(abs(line.credit or 0), line.rule_credit or 0)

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
