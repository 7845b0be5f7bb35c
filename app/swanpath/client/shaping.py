"""From rows to journeys and events as the API takes them. The server checks their fields."""

from collections.abc import Iterable, Mapping
from typing import Any

from swanpath.client.errors import InvalidRequest
from swanpath.client.records import Rows, jsonable, records_of

_TEXT = ("id", "journey_id", "user_id", "order_id", "channel", "campaign", "source", "medium")
_GROUPS = ("features", "context")
_OF_A_JOURNEY = ("user_id", "converted_at", "value", "count")


def events_of(rows: Rows) -> list[dict[str, Any]]:
    return [_tidy(jsonable(row)) for row in records_of(rows)]


def journeys_of(rows: Rows) -> list[dict[str, Any]]:
    """A row is a whole journey if it has `touchpoints`, and else a touch."""
    tidy = events_of(rows)
    if any("touchpoints" in row for row in tidy):
        return [_whole(row) for row in tidy]
    by_journey: dict[str, list[dict[str, Any]]] = {}
    for number, row in enumerate(tidy):
        if not isinstance(row.get("journey_id"), str):
            raise InvalidRequest(
                f"Row {number} has neither touchpoints nor a journey_id. For event logs, path "
                "tables and other column names, use import_data."
            )
        by_journey.setdefault(row.pop("journey_id"), []).append(row)
    return [_joined(id, own) for id, own in by_journey.items()]


def require_distinct_ids(journeys: list[dict[str, Any]]) -> None:
    """The server sees one batch at a time, and would let the later journey replace the earlier."""
    first_at: dict[str, int] = {}
    for number, journey in enumerate(journeys):
        id = journey.get("id")
        if isinstance(id, str) and first_at.setdefault(id, number) != number:
            raise InvalidRequest(f"Rows {first_at[id]} and {number} have the same id, {id!r}.")


def as_text(value: Any) -> Any:
    """Frames often hold ids as numbers, and pandas makes those floats if one is missing."""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return value


def _tidy(row: Mapping[str, Any]) -> dict[str, Any]:
    tidy: dict[str, Any] = {}
    for name, value in row.items():
        group, dot, feature = name.partition(".")
        if value is None:
            continue
        if dot and group in _GROUPS:
            tidy.setdefault(group, {})[feature] = value
        elif name in _GROUPS and isinstance(value, dict):
            tidy.setdefault(name, {}).update(value)
        elif name == "converted" and value in (0, 1):
            tidy[name] = bool(value)
        else:
            tidy[name] = as_text(value) if name in _TEXT else value
    return tidy


def _whole(row: dict[str, Any]) -> dict[str, Any]:
    if "journey_id" in row and "id" not in row:
        row["id"] = row.pop("journey_id")
    if isinstance(touches := row.get("touchpoints"), list):
        row["touchpoints"] = [_tidy(one) if isinstance(one, dict) else one for one in touches]
    return row


def _joined(id: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    places = [row.pop("position", None) for row in rows]
    if len(rows) > 1 and any(place is not None for place in places):
        if not all(isinstance(place, int | float) for place in places):
            raise InvalidRequest(f"Journey {id!r} needs a numeric position in every row, or none.")
        rows = [rows[at] for _, at in sorted(zip(places, range(len(rows)), strict=True))]
    journey = _agreed(id, ({n: row.pop(n) for n in _OF_A_JOURNEY if n in row} for row in rows))
    if context := _agreed(id, (row.pop("context", {}) for row in rows)):
        journey["context"] = context
    # As in an import, a journey converts if any of its rows does.
    if flags := [row.pop("converted") for row in rows if "converted" in row]:
        if not all(isinstance(flag, bool) for flag in flags):
            raise InvalidRequest(f"Journey {id!r}: converted must be true, false, 1 or 0.")
        journey["converted"] = any(flags)
    # A lone row with nothing left in it stands for a journey that has no touch.
    return journey | {"id": id, "touchpoints": [] if rows == [{}] else rows}


def _agreed(id: str, parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    agreed: dict[str, Any] = {}
    for part in parts:
        for name, value in part.items():
            if agreed.setdefault(name, value) != value:
                raise InvalidRequest(
                    f"The rows of journey {id!r} disagree about {name}. Give it once, or repeat it."
                )
    return agreed
