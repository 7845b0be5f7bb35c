"""Journeys and events as flat rows, the form in which they are stored.

What no query looks into is JSON in `body`. For a journey that is {"touches": [...], "context":
{...}}, in which a missing value is left out or null.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl
from pydantic_core import from_json, to_json

from swanpath.domain.event import Event
from swanpath.domain.journey import Journey, Touch
from swanpath.ingest.journeys import without_nulls

JOURNEY_COLUMNS = pl.Schema(
    {
        "id": pl.String,
        "user_id": pl.String,
        "converted": pl.Boolean,
        "converted_at": pl.Float64,
        "value": pl.Float64,
        "count": pl.Float64,
        "lookback": pl.Float64,
        "body": pl.String,
        "last_touch_at": pl.Float64,
        "eligible_touches": pl.Int64,
    }
)
EVENT_COLUMNS = pl.Schema(
    {
        "id": pl.String,
        "user_id": pl.String,
        "type": pl.String,
        "time": pl.Float64,
        "order_id": pl.String,
        "body": pl.String,
    }
)
_IN_EVENT_BODY = [name for name in Event.__slots__ if name not in EVENT_COLUMNS]


def pack_journeys(journeys: Iterable[Journey]) -> pl.DataFrame:
    return pl.DataFrame([pack_journey(one) for one in journeys], JOURNEY_COLUMNS, orient="row")


def pack_journey(journey: Journey) -> tuple[Any, ...]:
    body = {"touches": [_touch(touch) for touch in journey.touches], "context": journey.context}
    return (
        journey.id,
        journey.user_id,
        journey.converted,
        journey.converted_at,
        journey.value,
        journey.count,
        journey.lookback,
        to_json(body).decode(),
        journey.touches[-1].time if journey.touches else None,
        len(journey.eligible_touches()),
    )


def unpack_journey(row: Sequence[Any]) -> Journey:
    journey_id, user_id, converted, converted_at, value, count, lookback, text, *_ = row
    body = from_json(text)
    touches, context = [Touch(**touch) for touch in body["touches"]], body["context"]
    if ":null" in text:
        context = without_nulls(context)
        for touch in touches:
            touch.features = without_nulls(touch.features)
    return Journey(
        touches, journey_id, user_id, context, converted, converted_at, value, count, lookback
    )


def pack_events(events: Iterable[Event]) -> pl.DataFrame:
    rows = [(e.id, e.user_id, e.type, e.time, e.order_id, _event_body(e)) for e in events]
    return pl.DataFrame(rows, EVENT_COLUMNS, orient="row")


def unpack_event(row: Sequence[Any]) -> Event:
    event_id, user_id, kind, time, order_id, body = row
    return Event(event_id, user_id, kind, time, order_id=order_id, **from_json(body))


def _touch(touch: Touch) -> dict[str, Any]:
    given: dict[str, Any] = {"channel": touch.channel}
    if touch.time is not None:
        given["time"] = touch.time
    if touch.campaign is not None:
        given["campaign"] = touch.campaign
    if touch.cost is not None:
        given["cost"] = touch.cost
    if touch.features:
        given["features"] = touch.features
    return given


def _event_body(event: Event) -> str:
    values = {name: getattr(event, name) for name in _IN_EVENT_BODY}
    return to_json({name: value for name, value in values.items() if value or value == 0}).decode()
