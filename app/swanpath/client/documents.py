"""The types of the API's answers, read from `swanpath.schemas`.

A schema is named as `module:Class` and loaded on first use, since loading them all takes about as
long as the rest of the client.
"""

import operator
from datetime import date, datetime
from functools import cache, reduce
from pkgutil import resolve_name
from typing import Any, TypedDict

Document = dict[str, Any]

_SCALARS = {"string": str, "number": float, "integer": int, "boolean": bool, "null": type(None)}
_FORMATS = {"date": date, "date-time": datetime}


@cache
def typed_dict(name: str, schema: str) -> Any:
    """Returns a TypedDict with the schema's fields, as they are in JSON."""
    fields = {field: _json_type(part) for field, part in _properties(schema).items()}
    if name == "Uncertainty":
        fields["warnings"] = list[str]  # `Api.uncertainty` adds the model's.
    return TypedDict(name, fields)  # type: ignore[operator]


def cell_types(schema: str) -> dict[str, type]:
    """Returns the type of a table's cell for each field that holds values or a list of them.

    A field `x_interval` gives `x_low` and `x_high`.
    """
    types: dict[str, type] = {}
    for field, part in _properties(schema).items():
        if kind := _cell_type(part):
            types[field] = kind
        elif field.endswith("_interval"):
            types |= {field.removesuffix("interval") + end: float for end in ("low", "high")}
    return types


@cache
def _properties(schema: str) -> dict[str, Document]:
    from pydantic import TypeAdapter

    adapter = TypeAdapter(resolve_name(f"swanpath.schemas.{schema}"))
    return dict(adapter.json_schema(mode="serialization")["properties"])


def _json_type(part: Document) -> Any:
    if "anyOf" in part:
        return reduce(operator.or_, map(_json_type, part["anyOf"]))
    if part.get("type") == "array":
        return list[_json_type(part.get("items") or part["prefixItems"][0])]  # type: ignore[misc]
    return _SCALARS.get(part.get("type", ""), Document)


def _cell_type(part: Document) -> type | None:
    if "anyOf" in part:
        kinds = [_cell_type(one) for one in part["anyOf"]]
        return float if float in kinds else kinds[0]
    if "items" in part:
        return _cell_type(part["items"])
    return _FORMATS.get(part.get("format", "")) or _SCALARS.get(part.get("type", ""))
