"""Decides a file's shape and the role of each column, from its header and first rows."""

from dataclasses import dataclass

import polars as pl

from swanpath.domain.errors import InvalidInput
from swanpath.ingest.columns import names
from swanpath.ingest.columns.header import Header
from swanpath.ingest.columns.inputs import Feature, features_of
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
