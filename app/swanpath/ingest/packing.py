"""Journeys and events as flat rows, the form in which they are stored.

What no query looks into is in `body`. For a journey that has one of two forms:

- JSON: {"touches": [...], "context": {...}}, without the values that are missing.
- For files with a row a touch, which are the largest: a line of JSON for the context, then a line
  of CSV for each touch. The columns are named once, by the source, so it is under half the size.

`order_details` is JSON too, or null if the journey has none of them.
"""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import polars as pl
from pydantic_core import from_json, to_json

from swanpath.domain.event import USER_IN_ID, Event, digests
from swanpath.domain.journey import ORDER_DETAILS, FeatureKind, Journey, Touch
from swanpath.schemas.values import without_nulls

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
        "order_id": pl.String,
        "order_details": pl.String,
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
# The columns of the CSV form, such as `channel` and `features.device`, each with its kind.
TouchFields = dict[str, FeatureKind]

_IN_EVENT_BODY = [name for name in Event.__slots__ if name not in EVENT_COLUMNS]
_body_values = attrgetter(*_IN_EVENT_BODY)
# As columns, these are JSON: their names differ from one event to the next.
_OBJECTS = ("features", "context", "ids", "click_ids", "amounts")
_PAIRS = pl.Schema({"user_id": pl.String, "other_id": pl.String})
_NUMBERS = ("cost", "visit_ends", "value", "rate")
_FLAT_OBJECT = r'(\{(?:"(?:[^"\\]|\\.)*"|[^"}])*\})'
# Python writes such a text as it is, between single quotes.
_PLAIN_TEXT = r"^[ -&(-\[\]-~]*$"


_NONE: Mapping[str, Any] = {}


class Unpacked(NamedTuple):
    """Columns are named as in `TouchFields`. One that would have no value is absent."""

    lengths: pl.Series
    touches: dict[str, pl.Series]
    context: dict[str, pl.Series]
    # By their places, the journeys of people with several ids: `first_id` and `other_ids`.
    linked: dict[int, Any]


def pack_journeys(journeys: Iterable[Journey]) -> pl.DataFrame:
    return pl.DataFrame([pack_journey(one) for one in journeys], JOURNEY_COLUMNS, orient="row")


def pack_journey(journey: Journey) -> tuple[Any, ...]:
    body: dict[str, Any] = {
        "touches": [_touch(touch) for touch in journey.touches],
        "context": journey.context,
    }
    if journey.first_id is not None:
        body |= {"other_ids": journey.other_ids, "first_id": journey.first_id}
    details = {name: told for name in ORDER_DETAILS if (told := getattr(journey, name))}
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
        journey.order_id,
        to_json(details).decode() if details else None,
    )


def touch_lines(touches: pl.DataFrame) -> pl.Series:
    """Each row as a line of the CSV form."""
    if touches.is_empty():
        return pl.Series(dtype=pl.String)
    # A cell may hold a line break, but no NUL.
    text = touches.write_csv(include_header=False, line_terminator="\0")
    return pl.Series(text.split("\0")[:-1])


def body_of_lines(context: pl.Expr | None, lines: pl.Expr) -> pl.Expr:
    """`lines` are those of a journey's touches, joined by line breaks."""
    first = pl.lit("{}") if context is None else context.struct.json_encode()
    return pl.concat_str(first, lines, separator="\n")


def unpack_journey(row: Sequence[Any], fields: TouchFields | None = None) -> Journey:
    journey_id, user_id, converted, converted_at, value, count, lookback, text = row[:8]
    if fields is None:
        body = from_json(text)
        touches, context = [Touch(**touch) for touch in body["touches"]], body["context"]
    else:
        first, _, lines = text.partition("\n")
        touches = [_touch_from(cells, fields) for cells in csv.reader(io.StringIO(lines))]
        body, context = {}, without_nulls(from_json(first))
    outcome = converted, converted_at, value
    linked = body.get("other_ids", ()), body.get("first_id")
    order_id, details = row[10:12]
    return Journey(
        *(touches, journey_id, user_id, context, *outcome, count, lookback, *linked, order_id),
        **(from_json(details) if details else {}),
    )


def order_columns(details: pl.Series) -> dict[str, pl.Series]:
    """`promo_code`, `survey_answer` and `amounts.*`, as far as any of the journeys has them."""
    if not details.count():
        return {}
    parsed = from_json(f"[{details.fill_null('{}').str.join(',').item()}]")
    amounts = _by_name([one.get("amounts", _NONE) for one in parsed], "amounts.")
    return _by_name(parsed, "", skipped=["amounts"]) | amounts


def packed_details(orders: pl.DataFrame) -> pl.Series:
    """From a column for each, in which `amounts` is JSON already."""
    told = [orders[name] for name in ORDER_DETAILS if name in orders]
    return json_object(told, len(orders), encoded=["amounts"])


def unpack_columns(bodies: pl.Series, fields: TouchFields | None = None) -> Unpacked:
    """What `unpack_journey` finds in the bodies, without an object for each touch."""
    if fields is None:
        parsed = from_json(f"[{bodies.str.join(',').item()}]")
        touches = [touch for body in parsed for touch in body["touches"]]
        features = [touch.get("features", _NONE) for touch in touches]
        return Unpacked(
            lengths=pl.Series([len(body["touches"]) for body in parsed], dtype=pl.Int64),
            touches=_by_name(touches, "", skipped=_OBJECTS) | _by_name(features, "features."),
            context=_by_name([body["context"] for body in parsed], "context."),
            linked={n: body for n, body in enumerate(parsed) if "first_id" in body},
        )
    first, lines = bodies.str.splitn("\n", 2).struct.unnest()
    schema = {name: pl.Float64 if kind == "number" else pl.String for name, kind in fields.items()}
    breaks = lines.str.replace_all('"[^"]*"', "").str.count_matches("\n", literal=True)
    cells = pl.Schema(schema).to_frame()
    if text := lines.replace("", None).str.join("\n").item():
        cells = pl.read_csv(text.encode(), has_header=False, schema=schema)
        cells = cells.with_columns(pl.col(pl.String).replace("", None))
    return Unpacked(
        lengths=((breaks + 1) * (lines != "")).fill_null(0).cast(pl.Int64),
        touches={
            column.name: column
            for column in cells.drop("click_ids", strict=False)
            if column.count()
        },
        context=_by_name(from_json(f"[{first.str.join(',').item()}]"), "context."),
        linked={},
    )


def _by_name(
    records: Sequence[Mapping[str, Any]], prefix: str, skipped: Sequence[str] = ()
) -> dict[str, pl.Series]:
    """Of the names that have a value."""
    columns = {}
    for name in set().union(*records).difference(skipped):
        values = [record.get(name) for record in records]
        if (first := next((one for one in values if one is not None), None)) is not None:
            kind = pl.String if isinstance(first, str) else pl.Float64
            columns[f"{prefix}{name}"] = pl.Series(values, dtype=kind)
    return columns


def pack_events(events: Iterable[Event]) -> pl.DataFrame:
    rows = [(e.id, e.user_id, e.type, e.time, e.order_id, _event_body(e)) for e in events]
    return pl.DataFrame(rows, EVENT_COLUMNS, orient="row")


def unpack_event(row: Sequence[Any]) -> Event:
    event_id, user_id, kind, time, order_id, body = row
    return Event(event_id, user_id, kind, time, order_id=order_id, **from_json(body))


def pack_event_columns(events: pl.DataFrame) -> pl.DataFrame:
    """From a column for each field of `Event` that any of them has."""
    given = [events[name] for name in _IN_EVENT_BODY if name in events]
    body = json_object(
        [one.replace("", None) if one.dtype == pl.String else one for one in given],
        len(events),
        encoded=_OBJECTS,
    )
    return events.with_columns(body=body.fill_null("{}")).select(list(EVENT_COLUMNS))


def event_columns(packed: pl.DataFrame) -> pl.DataFrame:
    """With a column for each field of `Event`."""
    # Most events are repeats of a few kinds.
    bodies = packed["body"].unique()
    flat = {
        name: pl.Float64 if name in _NUMBERS else pl.String
        for name in _IN_EVENT_BODY
        if name not in _OBJECTS
    }
    fields = bodies.str.json_decode(pl.Struct(flat)).struct.unnest()
    fields = fields.with_columns(bodies, **{name: _object_in(bodies, name) for name in _OBJECTS})
    return packed.join(fields, on="body", how="left", maintain_order="left")


def json_object(columns: Sequence[pl.Series], rows: int, encoded: Sequence[str] = ()) -> pl.Series:
    """Each row's values that are not null, by their names; null if it has none. Those that are
    `encoded` are JSON already."""
    members = [
        pl.concat_str(pl.lit(f"{to_json(one.name).decode()}:"), pl.lit(one))
        if one.name in encoded or one.dtype == pl.Float64
        else pl.when(pl.lit(one).is_not_null()).then(
            pl.struct(pl.lit(one)).struct.json_encode().str.strip_prefix("{").str.strip_suffix("}")
        )
        for one in columns
        if one.null_count() < rows
    ]
    if not members:
        return pl.Series(dtype=pl.String).clear(rows)
    inside = pl.concat_str(members, separator=",", ignore_nulls=True)
    whole = pl.select(pl.concat_str(pl.lit("{"), inside, pl.lit("}"))).to_series()
    return whole.replace("{}", None) if all(one.has_nulls() for one in columns) else whole


def ids_within_users(users: pl.Series, parts: pl.Series) -> pl.Series:
    """`id_within_user` for many. `parts` are as `in_ascii` joins them."""
    texts = pl.select(pl.format("({}, {})", in_ascii(users), parts)).to_series()
    hashed = pl.Series(digests(texts.cast(pl.Binary).to_list()), dtype=pl.String)
    return users.str.head(USER_IN_ID) + ":" + hashed


def in_ascii(*columns: pl.Series) -> pl.Series:
    """Each row's values as Python's `ascii` writes them inside a tuple."""
    written = []
    for values in columns:
        if values.dtype == pl.String:
            texts, odd = "'" + values + "'", values.filter(~values.str.contains(_PLAIN_TEXT))
        else:
            texts, odd = values.cast(pl.String), values.filter(~values.is_between(1e-3, 1e15))
        if len(odd := odd.unique()):
            special = values.replace_strict(odd, [ascii(one) for one in odd], default=None)
            texts = special.fill_null(texts)
        written.append(pl.lit(texts.fill_null("None")))
    return pl.select(pl.concat_str(written, separator=", ")).to_series()


def linked_ids(events: pl.DataFrame) -> pl.DataFrame:
    """Each `user_id` of packed events, with each `other_id` that they carry."""
    ids = _object_in(events["body"], "ids")
    if not ids.count():
        return _PAIRS.to_frame()
    carried = events.select("user_id", ids=ids).drop_nulls()
    is_own = pl.col("ids").str.ends_with(pl.format('":"{}"}}', "user_id"))
    distinct = carried.remove(is_own & ~pl.col("ids").str.contains(",", literal=True)).unique()
    pairs = {
        (user, other)
        for user, ids in distinct.iter_rows()
        for other in from_json(ids).values()
        if other != user
    }
    return pl.DataFrame(sorted(pairs), _PAIRS, orient="row")


def _object_in(bodies: pl.Series, name: str) -> pl.Series:
    """Inside a text, the quote before the colon would have a backslash."""
    if not bodies.str.contains(f'"{name}":{{', literal=True).any():
        return bodies.clear(len(bodies))
    return bodies.str.extract(f'"{name}":{_FLAT_OBJECT}')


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
    if touch.kind is not None:
        given["kind"] = touch.kind
    if touch.click_ids:
        given["click_ids"] = touch.click_ids
    return given


def _touch_from(cells: list[str], fields: TouchFields) -> Touch:
    touch = Touch("")
    for (name, kind), cell in zip(fields.items(), cells, strict=True):
        if cell:
            value = float(cell) if kind == "number" else cell
            if name.startswith("features."):
                touch.features[name.removeprefix("features.")] = value
            else:
                setattr(touch, name, from_json(cell) if name == "click_ids" else value)
    return touch


def _event_body(event: Event) -> str:
    values = zip(_IN_EVENT_BODY, _body_values(event), strict=True)
    return to_json({name: value for name, value in values if value or value == 0}).decode()
