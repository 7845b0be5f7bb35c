"""What one row of a log says happened: a touch, a conversion, both, or something else."""

import re
from dataclasses import dataclass

import polars as pl

from swanpath.ingest import column_names
from swanpath.ingest.cells import Cells, blanked
from swanpath.ingest.diagnostics import Diagnostics
from swanpath.schemas.imports import Mapping

_CONVERSIONS = (
    "conversion converted convert purchase purchased order ordercompleted completedorder "
    "orderplaced placedorder checkoutcompleted transaction sale ecommercepurchase"
).split()
_SALE_AS_CHANNEL = [
    form for word in ("conversion", "purchase") for form in (word, word.title(), f"({word})")
]
_PAGES = "sessionstart firstvisit pageview pageviewed page screen screenview".split()
_TOUCH_WORDS = set(
    "touch touchpoint impression click clicked visit session view viewed open opened".split()
)


@dataclass(frozen=True)
class LogRows:
    time: pl.Series
    touches: pl.Series
    # A page of a site, of which a visit has many.
    is_page: pl.Series
    channel: pl.Series
    source: pl.Series
    medium: pl.Series
    converts: pl.Series
    converted_at: pl.Series
    value: pl.Series
    order_id: pl.Series


def read_log_rows(cells: Cells, mapping: Mapping, diagnostics: Diagnostics) -> LogRows:
    flag = cells.flag("converted")
    kind = _kinds(cells, mapping, diagnostics, keep=flag.fill_null(False))
    is_sale = kind.eq_missing("conversion")
    cells.refuse(is_sale & ~flag, "converted", "the row's type says that it is a conversion")

    value, order_id = cells.amount("value", unknown=~flag), cells.identifier("order_id")
    converts = is_sale | flag.fill_null(False)
    is_said = cells.has("converted", "converted_at", "conversion_delay")
    if not is_said and mapping.conversion_events is None:
        # A session's revenue is a sale. The value of a page or a click is not.
        may_sell = kind.is_null() | kind.eq_missing("session")
        converts = converts | may_sell & ((value > 0).fill_null(False) | order_id.is_not_null())
    converted_at = cells.time("converted_at", day_ends=True)
    converts = converts | converted_at.is_not_null()

    channel, source, medium = _origin(cells, mapping)
    has_origin = channel.is_not_null() | source.is_not_null() | medium.is_not_null()
    touches = ~is_sale & (has_origin | ~converts)
    if not cells.has("source", "medium", "source_medium"):
        remedy = "it is missing; fill it in, map its column, or set `default_channel`"
        cells.refuse(touches & ~has_origin, "channel", remedy)

    time = cells.time("time", day_ends=~touches)
    delay = cells.amount("conversion_delay", unknown=pl.Series([True]))
    converted_at = converted_at.fill_null(time + blanked(delay, ~flag))
    cells.refuse(converted_at.is_not_null() & ~flag, "converted", "yet it has a conversion time")
    is_page = (
        kind.is_not_null()
        if cells.layout.from_web_tracker
        else kind.eq_missing("page") & channel.is_null()
    )
    return LogRows(
        time=time,
        touches=touches,
        is_page=touches & is_page,
        channel=channel,
        source=source,
        medium=medium,
        converts=converts | converted_at.is_not_null(),
        converted_at=converted_at,
        value=value,
        order_id=order_id,
    )


def _kinds(cells: Cells, mapping: Mapping, diagnostics: Diagnostics, keep: pl.Series) -> pl.Series:
    """`touch`, `session`, `page` or `conversion`; null for a row with no type.
    Other rows are passed over."""
    event, kind = cells.text("event"), cells.text("type")
    if not cells.has("event", "type"):
        # Some logs write the sale in place of a channel.
        sells = cells.raw("channel").is_in(_SALE_AS_CHANNEL).fill_null(False)
        return kind.set(sells, "conversion")
    name = event.fill_null(kind)
    known = cells.parsed("event", event, lambda text: _kind(text, mapping), pl.String).fill_null(
        cells.parsed("type", kind, lambda text: _kind(text, mapping), pl.String)
    )
    other = known.is_null() & name.is_not_null()
    diagnostics.name(
        "Rows that are neither touches nor conversions were left out (`touch_events` and "
        "`conversion_events` say which are)",
        name.filter(other & ~keep).alias("name").value_counts().iter_rows(),
    )
    cells.pass_over(other & ~keep)
    return known.set(other, "conversion")


def _kind(text: str, mapping: Mapping) -> str | None:
    name = column_names.plain(text)
    if name in map(column_names.plain, mapping.conversion_events or []):
        return "conversion"
    if name in map(column_names.plain, mapping.touch_events or []):
        return "page" if name in _PAGES else "touch"
    if mapping.conversion_events is None and name in _CONVERSIONS:
        return "conversion"
    if mapping.touch_events is None and name in _PAGES:
        return "page"
    if mapping.touch_events is None and name in ("session", "visit"):
        return "session"
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text)
    is_touch = mapping.touch_events is None and _TOUCH_WORDS.intersection(map(str.lower, words))
    return "touch" if is_touch else None


def _origin(cells: Cells, mapping: Mapping) -> tuple[pl.Series, pl.Series, pl.Series]:
    channel = cells.text("channel")
    source, medium = cells.identifier("source"), cells.identifier("medium")
    untagged = source.is_null() & medium.is_null()
    if cells.has("click_id"):
        # Google Ads tags its clicks with this in their place.
        bought = untagged & cells.identifier("click_id").is_not_null()
        source, medium = source.set(bought, "google"), medium.set(bought, "cpc")
        untagged = untagged & ~bought
    if cells.has("source_medium"):
        halves = cells.identifier("source_medium").str.extract_groups(r"^(.*?)(?:\s*/\s*([^/]*))?$")
        source = halves.struct[0].zip_with(untagged, source)
        medium = halves.struct[1].zip_with(untagged, medium)
    elif cells.has("other_medium"):
        referred = untagged & cells.raw("other_medium").ne_missing("internal")
        source = cells.identifier("other_source").zip_with(referred, source)
        medium = (
            cells.identifier("other_medium")
            .replace("unknown", "referral")
            .zip_with(referred, medium)
        )
    if mapping.default_channel is not None:
        channel = channel.set(
            channel.is_null() & source.is_null() & medium.is_null(), mapping.default_channel
        )
    return channel, source, medium
