"""How one file writes its dates and numbers. It is searched for the answer only on demand."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, tzinfo
from functools import cached_property
from typing import TypeVar
from zoneinfo import ZoneInfo

import polars as pl

from swanpath.domain.journey import FeatureKind
from swanpath.ingest.cells import numbers, times
from swanpath.ingest.columns import names
from swanpath.ingest.columns.layout import Layout
from swanpath.ingest.columns.mapping import DateOrder, DecimalMark, Mapping, Role
from swanpath.ingest.files.table import Table
from swanpath.ingest.findings import Findings

T = TypeVar("T")

# In a column of numbers, times or flags. As a channel or an id, each is ordinary text.
_MISSING = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "--", "(not set)"]

_TIMES: tuple[Role, ...] = ("time", "date", "converted_at")
_NUMBERS: tuple[Role, ...] = ("value", "cost", "count", "conversions", "nulls")
_NUMBER_LIKE_AN_ID = r"^0\d|^\d{16,}$"


class Undecided(Exception):
    """The file can be read in two ways. Skipping rows would not help."""


class Conventions:
    def __init__(
        self,
        table: Table,
        layout: Layout,
        mapping: Mapping,
        findings: Findings,
        dataset_zone: str = "UTC",
    ) -> None:
        self._table, self._layout, self.findings = table, layout, findings
        self.mapping, self._dataset_zone = mapping, dataset_zone
        self.currencies: set[str] = set()
        self.may_hold_nul = table.format != "csv"

    def zone_of(self, column: int) -> tzinfo:
        name = names.plain(self._layout.header[column])
        if self.mapping.timezone is None and names.IN_UTC.fullmatch(name):
            return UTC
        return ZoneInfo(self.mapping.timezone or self._dataset_zone)

    @cached_property
    def date_order(self) -> DateOrder:
        if self.mapping.date_order:
            return self.mapping.date_order
        # All of the file is searched: two exports that were joined may differ.
        shown: dict[DateOrder, str] = {}
        for found in self._evidence(
            self._places(_TIMES), r"\b\d\d?[-/.] ?\d", times.order_shown_by
        ):
            shown = found | shown
        if len(shown) == 1:
            return next(iter(shown))
        why = "every date in the file fits both day first and month first"
        if shown:
            why = "the file has dates in both orders, as {!r} and {!r} show".format(*shown.values())
        raise Undecided(f"{why}; set `date_order` to day-first or month-first")

    @cached_property
    def decimal_mark(self) -> DecimalMark:
        if self.mapping.decimal:
            return self.mapping.decimal
        places = self._places(_NUMBERS) + [f.column for f in self._layout.features if not f.kind]
        shown = next(filter(None, self._evidence(places, "[.,]", _mark_shown_by)), {})
        if len(shown) == 1:
            return next(iter(shown))
        if not shown and self._table.separator == ",":
            self.findings.warn(
                "As is usual in a file with commas between its cells, 1.234 was read as a little "
                "over one, and 1,234 as over a thousand. If that is wrong, set `decimal` to comma."
            )
            return "point"
        raise Undecided("it may hold decimals or thousands; set `decimal` to point or comma")

    def kinds_of(self, places: list[int]) -> dict[int, FeatureKind]:
        """A column holds quantities if all of its values are numbers and none looks like an id."""
        kinds: dict[int, FeatureKind] = dict.fromkeys(places, "number")
        for chunk in self._table.chunks() if places else []:
            for place in [place for place in places if kinds[place] == "number"]:
                texts = given(chunk.cells[str(place)]).drop_nulls().unique()
                odd = texts.filter(texts.cast(pl.Float64, strict=False).is_null())
                if texts.str.contains(_NUMBER_LIKE_AN_ID).any() or not all(
                    map(numbers.readings, odd)
                ):
                    kinds[place] = "category"
            if "number" not in kinds.values():
                break
        return kinds

    def _places(self, roles: Iterable[Role]) -> list[int]:
        return [place for role, place in self._layout.columns.items() if role in roles]

    def _evidence(
        self, places: list[int], pattern: str, shown_by: Callable[[str], T | None]
    ) -> Iterator[dict[T, str]]:
        """For each chunk, the conventions that it shows, with an example of each."""
        for chunk in self._table.chunks():
            texts = pl.concat([chunk.cells[str(place)] for place in places])
            texts = texts.filter(texts.str.contains(pattern)).unique(maintain_order=True)
            yield {shown: text for text in texts.reverse() if (shown := shown_by(text))}


def given(texts: pl.Series) -> pl.Series:
    """With null for the words that stand for a missing value."""
    return texts.set(texts.str.to_lowercase().is_in(_MISSING).fill_null(False), None)


def _mark_shown_by(text: str) -> DecimalMark | None:
    possible = numbers.readings(text)
    return next(iter(possible)) if len(possible) == 1 else None
