"""Columns for what GA4 and Snowplow keep inside one cell, as JSON."""

from dataclasses import replace
from typing import Any

import polars as pl
from pydantic_core import from_json

from swanpath.ingest.column_names import plain
from swanpath.ingest.files.records import number_text
from swanpath.ingest.files.table import Chunk, Table, as_text

_FIELDS = {
    plain(column): fields.split()
    for column, fields in {
        "event_params": "source medium campaign gclid page_location page_referrer transaction_id "
        "value currency",
        "ecommerce_snowplow_ecommerce_action": "type",
        "ecommerce_transaction": "transaction_id revenue currency",
        "ecommerce_refund": "transaction_id refund_amount currency",
    }.items()
}


def with_nested_columns(table: Table) -> Table:
    """They come after the file's own, as `event_params.source` and so on."""
    present = [plain(name) for name in table.header]
    wanted = {
        place: [one for one in _FIELDS[name] if name + plain(one) not in present]
        for place, name in enumerate(present)
        if name in _FIELDS and present.index(name) == place
    }
    added = [f"{table.header[place]}.{one}" for place, fields in wanted.items() for one in fields]
    if not added:
        return table

    def widened(chunk: Chunk) -> Chunk:
        columns: list[list[str | None]] = []
        for place, fields in wanted.items():
            records = [_record(text) for text in as_text(chunk.cells[str(place)])]
            columns += [[_text(record.get(one)) for record in records] for one in fields]
        more = (pl.Series(str(n), c, pl.String) for n, c in enumerate(columns, len(table.header)))
        return replace(chunk, cells=chunk.cells.with_columns(more))

    return replace(
        table,
        header=table.header + added,
        chunks=lambda: map(widened, table.chunks()),
        typed_chunks=lambda: map(widened, table.values()),
        head=None,
    )


def _record(text: str | None) -> dict[str, Any]:
    """GA4 has a list of keys and typed values, and Snowplow an object or a list of them."""
    try:
        parsed = from_json(text or "{}")
    except ValueError:
        return {}
    if isinstance(parsed, dict):
        parsed = parsed.get("event_params", [parsed])
    entries = [one for one in parsed if isinstance(one, dict)] if isinstance(parsed, list) else []
    if entries and "key" not in entries[0]:
        return entries[0]
    record = {str(one.get("key")): one.get("value") for one in entries}
    if _text(record.get("ignore_referrer")) in ("true", "1"):
        record.pop("page_referrer", None)
    return record


def _text(value: Any) -> str | None:
    if isinstance(value, dict):
        value = next((one for one in value.values() if one is not None), None)
    if isinstance(value, float):
        return number_text(value)
    return None if value is None else str(value).strip() or None
