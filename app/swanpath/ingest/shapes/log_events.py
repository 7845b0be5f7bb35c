"""The events that a log's rows stand for, and their ids.

An id that the file does not give is `Event.generated_id` of what the row spells out. Rows that
differ only in their details are numbered, so that a file which is exported or mapped again replaces
its events. Stored ids depend on all this, so it can never change.
"""

import polars as pl

from swanpath.domain import limits
from swanpath.domain.journey import ORDER_DETAILS
from swanpath.ingest.frames import (
    CONTEXT,
    EVENT_COLUMNS,
    FEATURES,
    KEY,
    complete,
    filled,
    ids_within_users,
    in_ascii,
    json_object,
)
from swanpath.ingest.shapes.people import ID_COLUMNS

# With the values that stand for their absence.
_OPTIONAL = {
    "is_void": pl.lit(False),
    "links": pl.lit(False),
    "later_by": pl.lit(0.0),
    "day_later_by": pl.lit(0.0),
    "visit_ends": pl.lit(None, pl.Float64),
    "promo_code": pl.lit(None, pl.String),
    "survey_answer": pl.lit(None, pl.String),
    "paid_in": pl.lit(None, pl.String),
    "rate": pl.lit(None, pl.Float64),
}
_RATE = ("paid_in", "rate")
_NAMING = ("written_channel", "written_source", "written_medium", "written_order_id")
_ID, _TIME, _NUMBER = pl.col("id"), pl.col("time"), pl.col("number")
_OUTCOME_TIME = pl.col("converted_at").fill_null(_TIME)


def events_of(rows: pl.DataFrame, regions: list[str]) -> pl.DataFrame:
    """Returns the events. A row may be a touch, and one other thing. Of the context, an order has
    only the columns `regions`."""
    ids = [rows[column].alias(kind) for kind, column in ID_COLUMNS.items() if column in rows]
    rows = rows.with_row_index("row").with_columns(
        *(
            (pl.col(name).fill_null(absent) if name in rows else absent).alias(name)
            for name, absent in _OPTIONAL.items()
        ),
        user_id=KEY,
        ids=json_object(ids, len(rows)),
    )
    kind = (
        pl.when("converts")
        .then(pl.lit("sale"))
        .when("refunds")
        .then(pl.lit("refund"))
        .when(pl.col("goal").is_not_null())
        .then(pl.lit("goal"))
        .when("links")
        .then(pl.lit("link"))
    )
    others = rows.drop(CONTEXT - pl.selectors.by_name(regions)).with_columns(kind=kind)
    others = others.drop_nulls("kind")
    others = others.with_columns(
        id=pl.when("touches").then(_suffixed(pl.lit(":conversion"))).otherwise(_ID)
    )
    makers = {"sale": _sales, "refund": _refunds, "goal": _goals, "link": _links}
    parts = [
        makers[name](some) for (name,), some in others.partition_by("kind", as_dict=True).items()
    ]
    events = pl.concat([_touches(rows.filter("touches")), *parts], how="diagonal")
    events = filled(events.drop("row"))[events["row"].to_numpy().argsort(kind="stable")]
    texts = pl.selectors.string() - FEATURES - CONTEXT
    return complete(events.with_columns(pl.when(texts != "").then(texts)), EVENT_COLUMNS)


def _touches(rows: pl.DataFrame) -> pl.DataFrame:
    details = ["channel", "source", "medium", "campaign", "cost"]
    rows = _with_ids(rows, _what(rows, "touch", _NAMING[:3])).with_columns(kind="touch_kind")
    details += ["visit_ends", "kind", "click_ids"]
    touches = _events(rows, "touch", *details, FEATURES, CONTEXT, time=_TIME + pl.col("later_by"))
    return touches.with_columns(order_id=pl.lit(None, pl.String))


def sales_in_a_row() -> pl.Expr:
    is_count = pl.col("converted_at").is_null() & pl.col("order_id").is_null()
    return pl.when(is_count).then("sales").fill_null(1)


def _sales(rows: pl.DataFrame) -> pl.DataFrame:
    is_later, sales = pl.col("converted_at").is_not_null(), sales_in_a_row()
    rows = rows.with_columns(
        number=pl.int_ranges(sales.cast(pl.Int64)), value=pl.col("value") / sales
    ).explode("number")
    # Each touch before the sale may tell of it.
    is_told = is_later & pl.col("touches")
    own = pl.when(_NUMBER > 0).then(_suffixed(pl.format(":{}", _NUMBER))).otherwise(_ID)
    rows = rows.with_columns(id=pl.when(~is_told).then(own), time=_OUTCOME_TIME)
    rows = rows.with_columns(what=_what(rows, "conversion", _NAMING[3:]))
    rows = rows.filter(~is_told | pl.struct(KEY, "what", _ID.is_null()).is_first_distinct())
    time = _TIME + pl.when(is_later).then(0.0).otherwise("day_later_by")
    rows = _with_ids(rows, rows["what"])
    details = ("value", "order_id", *ORDER_DETAILS, *_RATE)
    return _events(rows, "conversion", *details, CONTEXT, time=time)


def _refunds(rows: pl.DataFrame) -> pl.DataFrame:
    # An earlier export may have stored the order itself under the row's id.
    own = pl.when("is_void").then(_suffixed(pl.lit(":refund"))).otherwise(_ID)
    rows = rows.with_columns(id=own, time=_OUTCOME_TIME)
    rows = _with_ids(rows, _what(rows, "refund", _NAMING[3:]))
    return _events(rows, "refund", "value", "order_id", "amounts", *_RATE)


def _goals(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(time=_OUTCOME_TIME)
    rows = _with_ids(rows, _what(rows, "conversion", ()), goals=rows["goal"])
    return _events(rows, "conversion", "value", "goal", CONTEXT, *ORDER_DETAILS)


def _links(rows: pl.DataFrame) -> pl.DataFrame:
    pairs = [
        pl.when(rows[column].is_not_null()).then(f"('{kind}', " + in_ascii(rows[column]) + ")")
        for kind, column in sorted(ID_COLUMNS.items())
        if column in rows
    ]
    listed = pl.select(pl.concat_str(pairs, separator=", ", ignore_nulls=True)).to_series()
    made = ids_within_users(rows[KEY], _what(rows, "identify", ()) + ", [" + listed + "]")
    return _events(rows.with_columns(_ID.fill_null(made)), "identify")


def _events(
    rows: pl.DataFrame, kind: str, *details: str | pl.Expr, time: pl.Expr = _TIME
) -> pl.DataFrame:
    return rows.select("row", "id", "user_id", "ids", *details, type=pl.lit(kind), time=time)


def _what(rows: pl.DataFrame, kind: str, naming: tuple[str, ...]) -> pl.Series:
    """What happened, as it goes into an id."""
    parts = [
        in_ascii(rows[name]) if name in naming and rows[name].count() else pl.lit("None")
        for name in _NAMING
    ]
    return pl.select(
        pl.concat_str(pl.lit(f"'{kind}'"), in_ascii(rows["time"]), *parts, separator=", ")
    ).to_series()


def _with_ids(rows: pl.DataFrame, what: pl.Series, goals: pl.Series | None = None) -> pl.DataFrame:
    wanted = rows["id"].is_null()
    if not wanted.any():
        return rows
    first = pl.lit("None") if goals is None else in_ascii(goals)
    alike = rows.select(KEY, "time", what=what, first=first).filter(wanted)
    distinction = pl.col("first")
    if alike.select(KEY, "time").hash_rows().n_unique() < len(alike):
        alike = alike.with_columns(number=pl.int_range(1, pl.len() + 1).over(KEY, "what", "first"))
        later = (
            _NUMBER.cast(pl.String) if goals is None else pl.format("({}, {})", "first", _NUMBER)
        )
        distinction = pl.when(_NUMBER > 1).then(later).otherwise("first")
    parts = alike.select(pl.concat_str("what", distinction, separator=", ")).to_series()
    made = ids_within_users(alike[KEY], parts)
    if not wanted.all():
        made = rows["id"].clone().scatter(wanted.arg_true(), made)
    return rows.with_columns(id=made)


def _suffixed(suffix: pl.Expr) -> pl.Expr:
    return _ID.str.head(limits.TEXT_LENGTH - suffix.str.len_chars()) + suffix
