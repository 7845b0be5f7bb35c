"""Decides a file's shape and the role of each column, from its header and first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import FeatureKind
from swanpath.ingest.columns import names
from swanpath.ingest.columns.header import Header
from swanpath.ingest.columns.mapping import Mapping, Role, Shape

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
_PREFIXED = re.compile(r"(features|context)\.(.+)", re.DOTALL)


@dataclass(frozen=True)
class Feature:
    column: int
    group: str  # `features` or `context`
    name: str
    kind: FeatureKind | None  # None leaves it to the values

    @property
    def qualified(self) -> str:
        return f"{self.group}.{self.name}"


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
    features = _features(known, mapping, shape, taken=set(columns.values()))
    layout = Layout(shape, header, columns, features, known.has_any(names.WEB_TRACKERS))
    _require_complete(layout, mapping)
    return layout


def _shape(known: Header) -> Shape:
    has_owner = known.has("user_id") or known.has("journey_id")
    has_origin = any(known.has(role) for role in _ORIGIN)
    if known.has("touchpoints") and not known.looks_like("touchpoints", r'^\[\s*["\']|^[^\[]'):
        return "journeys"
    if names.CRITEO.issubset(known.plain) and not has_origin and not known.has("journey_id"):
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
        if name in names.TIMES_OF_ORDERS and is_free and known.has("channel"):
            columns.setdefault("converted_at", place)
    source, campaign = (
        known.plain[columns[r]] if r in columns else None for r in ("source", "campaign")
    )
    is_first_visits = campaign == names.FIRST_VISIT_CAMPAIGN and "campaign" not in mapping.columns
    if is_first_visits and source != names.FIRST_VISIT_SOURCE:
        del columns["campaign"]
    has_origin = mapping.default_channel or any(role in columns for role in _ORIGIN)
    if not has_origin and "campaign" in columns and "channel" not in mapping.columns:
        columns["channel"] = columns.pop("campaign")


def _features(known: Header, mapping: Mapping, shape: Shape, taken: set[int]) -> list[Feature]:
    def places(field: str, listed: Sequence[str] | None) -> list[int]:
        return [known.place_of(name, f"mapping.{field}") for name in listed or []]

    categories, context = (
        places("categories", mapping.categories),
        places("context", mapping.context),
    )
    of_touch = [*places("features", mapping.features), *categories]
    if shape in ("paths", "journeys") and set(of_touch) - set(context):
        raise InvalidInput(
            f"a row of {shape} holds many touches, so its other columns can only be `context`",
            field="mapping.features",
        )
    groups = {**_usual_groups(known, mapping, shape, taken)}
    groups |= dict.fromkeys(of_touch, "features") | dict.fromkeys(context, "context")

    features: dict[str, Feature] = {}
    for place, group in sorted(groups.items()):
        name = known.names[place].removeprefix(f"{group}.")
        if names.USUAL_CATEGORIES.fullmatch(name.lower()):
            name, categories = name.lower(), [*categories, place]
        kind: FeatureKind | None = (
            "number" if known.plain[place] in names.USUAL_QUANTITIES else None
        )
        feature = Feature(place, group, name, "category" if place in categories else kind)
        if (
            len(name) > limits.NAME_LENGTH
            or "\0" in name
            or features.setdefault(feature.qualified, feature) != feature
        ):
            raise InvalidInput(
                f"The name of the feature {name[: limits.NAME_LENGTH]!r} is used twice, has a NUL, "
                f"or is "
                f"longer than {limits.NAME_LENGTH} characters. Rename the column."
            )
    if len(features) > limits.FEATURES_PER_DATASET:
        raise InvalidInput(f"A dataset can have {limits.FEATURES_PER_DATASET} features.")
    return list(features.values())


def _usual_groups(known: Header, mapping: Mapping, shape: Shape, taken: set[int]) -> dict[int, str]:
    """Few columns are inputs unasked: an unknown one may well give the outcome away."""
    unsaid = {"context"} if mapping.context is None else set()
    if mapping.features is None and shape not in ("paths", "journeys"):
        unsaid.add("features")
    groups = {}
    for place, (name, plain) in enumerate(zip(known.names, known.plain, strict=True)):
        if (prefixed := _PREFIXED.fullmatch(name)) and not known.is_segment:
            groups[place] = prefixed[1]
        elif names.USUAL_CATEGORIES.fullmatch(plain) or plain in names.USUAL_QUANTITIES:
            groups[place] = "features"
    return {place: g for place, g in groups.items() if g in unsaid and place not in taken}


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
            f"The file looks like {shape}, but no column was recognised as "
            f'{" or ".join(missing)}. Send the mapping {{"columns": {{{example}}}}}.'
            f"{advice.get(missing[0], '')} Its columns are {shown}."
        )
