"""Finds columns by name."""

from collections.abc import Collection, Sequence

import polars as pl

from swanpath.domain.errors import InvalidInput
from swanpath.ingest.columns import names
from swanpath.ingest.columns.mapping import Mapping, Role
from swanpath.ingest.files.table import Familiarity


def familiarity(mapping: Mapping) -> Familiarity:
    known = {name for usual in names.USUAL.values() for name in usual}
    known |= {names.plain(name) for name in mapping.columns.values() if name}
    return lambda cells: len(known.intersection(names.plain(cell[:200]) for cell in cells[:2000]))


class Header:
    def __init__(self, header: list[str], sample: pl.DataFrame, mapping: Mapping) -> None:
        self.names, self.plain = header, [names.plain(name) for name in header]
        self._sample = sample
        self._said = names.SHOPIFY_COLUMNS if names.SHOPIFY_ORDERS.issubset(self.plain) else {}
        self._said = self._said | mapping.columns
        self.is_segment = self.has_any(names.SEGMENT) and any(
            name.startswith(("context", "properties")) or name in ("receivedat", "messageid")
            for name in self.plain
        )
        self._mapped = {
            role: self.place_of(name, f"mapping.columns.{role}")
            for role, name in self._said.items()
            if name is not None
        }

    def has(self, role: Role) -> bool:
        return self._find(role, self._mapped.values()) is not None

    def has_any(self, plain_names: set[str]) -> bool:
        return not plain_names.isdisjoint(self.plain)

    def looks_like(self, role: Role, pattern: str) -> bool:
        """Whether any of the first cells of that column fits."""
        place = self._find(role, ())
        return place is not None and self._sample[str(place)].str.contains(pattern).any()

    def is_path(self, role: Role) -> bool:
        counted = self.has("conversions") or self.has("nulls") or role in self._mapped
        return counted or not self.has("time") or self.looks_like(role, r">|^\[")

    def assign(self, roles: Sequence[Role]) -> dict[Role, int]:
        """A column gets one role, unless the mapping gives it several."""
        columns: dict[Role, int] = {}
        for role in roles:
            place = self._find(role, {*self._mapped.values(), *columns.values()})
            if place is not None:
                if role not in self._mapped:
                    self._require_single(place, self.plain)
                columns[role] = place
        return columns

    def place_of(self, name: str, field: str) -> int:
        for spelling, spellings in ((name, self.names), (names.plain(name), self.plain)):
            if spelling and spelling in spellings:
                self._require_single(spellings.index(spelling), spellings)
                return spellings.index(spelling)
        shown = ", ".join(repr(one[:40]) for one in self.names[:40])
        raise InvalidInput(f"the file has no column {name!r}; it has {shown}", field=field)

    def _find(self, role: Role, taken: Collection[int]) -> int | None:
        if role in self._said:
            return self._mapped.get(role)
        found = [
            place
            for name in names.USUAL[role]
            if name in self.plain and (place := self.plain.index(name)) not in taken
        ]
        if role == "channel" and self.is_segment:
            found = [place for place in found if self.plain[place] != "channel"]
        if role == "user_id":
            found.sort(key=lambda place: self._sample[str(place)].null_count())
        if role == "event_id" and (self.is_segment or names.OWN_EVENTS.issubset(self.plain)):
            found += [place for place, name in enumerate(self.plain) if name == "id"]
        return found[0] if found else None

    def _require_single(self, place: int, spellings: list[str]) -> None:
        if spellings.count(spellings[place]) > 1:
            raise InvalidInput(
                f"Two columns are called {self.names[place]!r}. Rename or remove one."
            )
