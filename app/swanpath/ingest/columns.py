"""Decides a file's shape, each column's role and the model's inputs, from the first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import FeatureKind
from swanpath.ingest import column_names
from swanpath.ingest.files.table import Familiarity
from swanpath.schemas.imports import Mapping, Role, Shape

_PREFIXED = re.compile(r"(features|context)\.(.+)", re.DOTALL)

_ORIGIN: tuple[Role, ...] = ("channel", "source", "medium", "source_medium")
_OF_A_TOUCH: tuple[Role, ...] = (
    *("time", "date", "event", "type", *_ORIGIN),
    *("other_source", "other_medium", "click_id", "campaign", "cost"),
)
_OUTCOME: tuple[Role, ...] = ("converted", "converted_at", "value", "currency")
_ROLES: dict[Shape, tuple[Role, ...]] = {
    "events": ("user_id", "event_id", "order_id", *_OF_A_TOUCH, *_OUTCOME),
    "touches": (
        *("journey_id", "user_id", "position", "count", "conversion_delay"),
        *_OF_A_TOUCH,
        *_OUTCOME,
    ),
    "criteo": ("user_id", "order_id", "time", "channel", "campaign", "cost", *_OUTCOME),
    "paths": ("path", "conversions", "nulls", "count", "journey_id", "user_id", "date", *_OUTCOME),
    "journeys": ("touchpoints", "context", "journey_id", "user_id", "count", *_OUTCOME),
}


def familiarity(mapping: Mapping) -> Familiarity:
    known = {name for usual in column_names.USUAL.values() for name in usual}
    known |= {column_names.plain(name) for name in mapping.columns.values() if name}
    return lambda cells: len(
        known.intersection(column_names.plain(cell[:200]) for cell in cells[:2000])
    )


class Header:
    def __init__(self, header: list[str], sample: pl.DataFrame, mapping: Mapping) -> None:
        self.names, self.plain = header, [column_names.plain(name) for name in header]
        self._sample = sample
        self._said = (
            column_names.SHOPIFY_COLUMNS if column_names.SHOPIFY_ORDERS.issubset(self.plain) else {}
        )
        self._said = self._said | mapping.columns
        self.is_segment = self.has_any(column_names.SEGMENT) and any(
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
        for spelling, spellings in ((name, self.names), (column_names.plain(name), self.plain)):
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
            for name in column_names.USUAL[role]
            if name in self.plain and (place := self.plain.index(name)) not in taken
        ]
        if role == "channel" and self.is_segment:
            found = [place for place in found if self.plain[place] != "channel"]
        if role == "user_id":
            found.sort(key=lambda place: self._sample[str(place)].null_count())
        if role == "event_id" and (self.is_segment or column_names.OWN_EVENTS.issubset(self.plain)):
            found += [place for place, name in enumerate(self.plain) if name == "id"]
        return found[0] if found else None

    def _require_single(self, place: int, spellings: list[str]) -> None:
        if spellings.count(spellings[place]) > 1:
            raise InvalidInput(
                f"Two columns are called {self.names[place]!r}. Rename or remove one."
            )


@dataclass(frozen=True)
class Feature:
    column: int
    group: str  # `features` or `context`
    name: str
    kind: FeatureKind | None  # None leaves it to the values

    @property
    def qualified(self) -> str:
        return f"{self.group}.{self.name}"


def features_of(known: Header, mapping: Mapping, shape: Shape, taken: set[int]) -> list[Feature]:
    """`taken` are the columns that have a role."""

    def places(field: str) -> list[int]:
        return [known.place_of(name, f"mapping.{field}") for name in getattr(mapping, field) or []]

    categories, context = places("categories"), places("context")
    of_touch = [*places("features"), *categories]
    if shape in ("paths", "journeys") and set(of_touch) - set(context):
        raise InvalidInput(
            f"a row of {shape} holds many touches, so its other columns can only be `context`",
            field="mapping.features",
        )
    groups = _usual_groups(known, mapping, shape, taken)
    groups |= dict.fromkeys(of_touch, "features") | dict.fromkeys(context, "context")
    features = [_feature(known, at, groups[at], at in categories) for at in sorted(groups)]
    if len(features) > limits.FEATURES_PER_DATASET:
        raise InvalidInput(f"A dataset can have {limits.FEATURES_PER_DATASET} features.")
    for name, times in Counter(feature.qualified for feature in features).items():
        if times > 1:
            raise InvalidInput(f"Two columns would both be {name!r}. Rename or remove one.")
    return features


def _feature(known: Header, place: int, group: str, is_category: bool) -> Feature:
    name = known.names[place].removeprefix(f"{group}.")
    if len(name) > limits.NAME_LENGTH or "\0" in name:
        raise InvalidInput(
            f"The name of the feature {name[: limits.NAME_LENGTH]!r} holds a NUL, or is longer "
            f"than {limits.NAME_LENGTH} characters. Rename the column."
        )
    if column_names.USUAL_CATEGORIES.fullmatch(name.lower()):
        return Feature(place, group, name.lower(), "category")
    if is_category:
        return Feature(place, group, name, "category")
    is_quantity = known.plain[place] in column_names.USUAL_QUANTITIES
    return Feature(place, group, name, "number" if is_quantity else None)


def _usual_groups(known: Header, mapping: Mapping, shape: Shape, taken: set[int]) -> dict[int, str]:
    """Few columns are inputs unasked: an unknown one may well give the outcome away."""
    unsaid = {"context"} if mapping.context is None else set()
    if mapping.features is None and shape not in ("paths", "journeys"):
        unsaid.add("features")
    groups = {}
    for place, (name, plain) in enumerate(zip(known.names, known.plain, strict=True)):
        if (prefixed := _PREFIXED.fullmatch(name)) and not known.is_segment:
            groups[place] = prefixed[1]
        elif (
            column_names.USUAL_CATEGORIES.fullmatch(plain) or plain in column_names.USUAL_QUANTITIES
        ):
            groups[place] = "features"
    return {place: g for place, g in groups.items() if g in unsaid and place not in taken}


@dataclass(frozen=True)
class Layout:
    shape: Shape
    header: list[str]
    columns: dict[Role, int]
    features: list[Feature]
    from_web_tracker: bool = False

    @property
    def unused(self) -> list[str]:
        used = {*self.columns.values(), *(feature.column for feature in self.features)}
        return [name for place, name in enumerate(self.header) if name and place not in used]

    @property
    def has_origin(self) -> bool:
        return any(role in self.columns for role in _ORIGIN)


def recognise(header: list[str], sample: pl.DataFrame, mapping: Mapping) -> Layout:
    known = Header(header, sample, mapping)
    shape = mapping.shape or _shape(known)
    if stray := [
        role for role, name in mapping.columns.items() if name and role not in _ROLES[shape]
    ]:
        raise InvalidInput(
            f"the file is read as {shape}, whose roles are {', '.join(_ROLES[shape])}; "
            "set `shape` if it is something else",
            field=f"mapping.columns.{stray[0]}",
        )
    columns = known.assign(_ROLES[shape])
    if shape == "paths" and "path" not in columns and (origins := known.assign(_ORIGIN)):
        columns["path"] = next(iter(origins.values()))
    if shape in ("paths", "journeys"):
        if "journey_id" not in (*columns, *mapping.columns) and "id" in known.plain:
            columns["journey_id"] = known.plain.index("id")
    else:
        _settle_touch_columns(columns, known, mapping)
    features = features_of(known, mapping, shape, taken=set(columns.values()))
    layout = Layout(shape, header, columns, features, known.has_any(column_names.WEB_TRACKERS))
    _require_complete(layout, mapping)
    return layout


def _shape(known: Header) -> Shape:
    has_owner = known.has("user_id") or known.has("journey_id")
    has_origin = any(known.has(role) for role in _ORIGIN)
    if known.has("touchpoints") and not known.looks_like("touchpoints", r'^\[\s*["\']|^[^\[]'):
        return "journeys"
    if column_names.CRITEO.issubset(known.plain) and not has_origin and not known.has("journey_id"):
        return "criteo"
    # Beside a channel, `path` is that of a page.
    if known.has("path") and not (has_origin and has_owner) and known.is_path("path"):
        return "paths"
    if has_origin and not has_owner and known.has("conversions") and not known.has("time"):
        return "paths"
    return "touches" if known.has("journey_id") or known.has("conversion_delay") else "events"


def _settle_touch_columns(columns: dict[Role, int], known: Header, mapping: Mapping) -> None:
    if "date" in columns and "time" not in columns:
        columns["time"] = columns.pop("date")
    elif "date" in columns and not known.looks_like("time", r"^\d\d?:\d\d"):
        del columns["date"]
    for place, name in enumerate(known.plain):
        is_free = place not in columns.values() and "converted_at" not in mapping.columns
        if name in column_names.TIMES_OF_ORDERS and is_free and known.has("channel"):
            columns.setdefault("converted_at", place)
    source, campaign = (
        known.plain[columns[r]] if r in columns else None for r in ("source", "campaign")
    )
    is_first_visits = (
        campaign == column_names.FIRST_VISIT_CAMPAIGN and "campaign" not in mapping.columns
    )
    if is_first_visits and source != column_names.FIRST_VISIT_SOURCE:
        del columns["campaign"]
    has_origin = mapping.default_channel or any(role in columns for role in _ORIGIN)
    if not has_origin and "campaign" in columns and "channel" not in mapping.columns:
        columns["channel"] = columns.pop("campaign")


def _require_complete(layout: Layout, mapping: Mapping) -> None:
    shape, has = layout.shape, set(layout.columns)
    needed: dict[Shape, tuple[Role, ...]] = {
        "events": ("user_id", "time"),
        "touches": (),
        "criteo": ("user_id", "time", "converted_at"),
        "paths": ("path",),
        "journeys": ("touchpoints",),
    }
    missing: list[Role] = [role for role in needed[shape] if role not in has]
    if shape == "paths" and not has & {"conversions", "converted", "converted_at"}:
        missing.append("conversions")
    if shape == "touches" and not has & {"converted", "converted_at", "value", "type", "event"}:
        missing += [] if "conversion_delay" in has else ["converted"]
    of_orders = shape == "events" and has & {"order_id", "value", "converted", "type", "event"}
    if shape in ("events", "touches", "criteo") and not (layout.has_origin or of_orders):
        missing += [] if mapping.default_channel else ["channel"]
    if missing:
        example = ", ".join(f'"{role}": "COLUMN"' for role in missing)
        advice = {
            "channel": " If all rows are of one channel, set `default_channel`.",
            "converted": " If the orders come apart, map `user_id` to the journey's id and "
            "`journey_id` to null.",
            "time": " Without times, name the column that groups the rows as `journey_id`.",
        }
        shown = ", ".join(repr(name[:40]) for name in layout.header[:40])
        raise InvalidInput(
            f"The file looks like {shape}, but no column was recognised as {' or '.join(missing)}.",
            code="missing-columns",
            roles=missing,
            mapping=f'{{"columns": {{{example}}}}}',
            advice=advice.get(missing[0], ""),
            header=shown,
        )
