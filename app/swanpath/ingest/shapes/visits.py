"""A visit's pages are one touch for each origin, and one direct touch if it has none."""

import polars as pl

from swanpath.domain.event import VISIT_SECONDS
from swanpath.ingest.channels import NO_ORIGIN
from swanpath.ingest.diagnostics import Diagnostics
from swanpath.ingest.files.table import LINE
from swanpath.ingest.frames import KEY
from swanpath.ingest.shapes.origins import GUESS, REFERRER, RETURN, SESSION, UNPAID_MEDIA

# Paying can take longer than a visit lasts.
_PAYING_SECONDS = 6 * 3600
# A tracker's rows for the page that opens a visit come within this time.
_OPENING_SECONDS = 5
_TAGS = ("source", "medium", "campaign")
_CLUES = ("basis", "referrer", "session")
_TIME, _BASIS, _RANK = pl.col("time"), pl.col("basis"), pl.col("rank")
# How far an origin is trusted.
_TAGGED, _UNPAID, _REFERRED, _DOUBTFUL, _INHERITED = range(5)


def one_touch_a_visit(rows: pl.DataFrame, diagnostics: Diagnostics) -> pl.DataFrame:
    """`rows` are in the order of user and time."""
    if not rows["is_page"].any():
        return rows
    pages = _in_visits(rows)
    named = _one_for_each_origin(_new_origins(pages))
    direct = pages.join(named, on="visit", how="anti").filter(pl.col("visit").is_first_distinct())
    # What a direct visit inherits is not its own.
    direct = direct.with_columns(pl.when(_RANK.is_null()).then(name).alias(name) for name in _TAGS)
    kept = pl.concat(some.select(LINE, "visit_ends", *_TAGS) for some in (named, direct))
    diagnostics.tally(
        "Pages that continue a visit, and so are no new touch", len(pages) - len(kept)
    )
    rows = rows.join(kept, on=LINE, how="left", maintain_order="left", suffix="_kept")
    is_kept = pl.col("visit_ends").is_not_null()
    return rows.with_columns(
        *(pl.when(is_kept).then(f"{n}_kept").otherwise(n).alias(n) for n in _TAGS),
        touches=pl.col("touches") & (~pl.col("is_page") | is_kept),
    ).drop(f"{name}_kept" for name in _TAGS)


def _in_visits(rows: pl.DataFrame) -> pl.DataFrame:
    """The pages, each with its `visit`, and the `rank` of its origin if it has one."""
    clues = (pl.col(n) if n in rows else pl.lit(None, pl.String).alias(n) for n in _CLUES)
    pages = rows.filter("is_page").select(
        KEY, LINE, "time", "channel", *_TAGS, "written_source", *clues
    )
    pause = pl.when(_BASIS == RETURN).then(_PAYING_SECONDS).otherwise(VISIT_SECONDS)
    is_new = pl.col(KEY).ne_missing(pl.col(KEY).shift()) | (_TIME.diff() > pause)
    source, medium = (pl.col(name).fill_null("").str.to_lowercase() for name in _TAGS[:2])
    rank = (
        pl.when(pl.col("channel").is_not_null())
        .then(_TAGGED)
        .when(source.is_in(NO_ORIGIN) & medium.is_in(NO_ORIGIN))
        .then(None)
        .when(_BASIS == SESSION)
        .then(_INHERITED)
        .when(_BASIS.eq_missing(GUESS) | medium.is_in(NO_ORIGIN))
        .then(_DOUBTFUL)
        .when(_BASIS == REFERRER)
        .then(_REFERRED)
        .when(medium.is_in(UNPAID_MEDIA))
        .then(_UNPAID)
        .otherwise(_TAGGED)
    )
    return pages.with_columns(
        visit=is_new.cum_sum(),
        moment=(is_new | (_TIME.diff() >= 1)).cum_sum(),
        rank=rank,
        origin=pl.struct("channel", source, medium).hash(),
    ).with_columns(
        visit_ends=_TIME.max().over("visit"),
        opens=_TIME.min().over("visit") + _OPENING_SECONDS >= _TIME,
    )


def _new_origins(pages: pl.DataFrame) -> pl.DataFrame:
    """The pages whose origin is more than an echo of another's."""
    # GA4 hands a direct visit the source of the one before.
    sessions = pages.group_by("visit", maintain_order=True).agg(
        pl.col(KEY).first(), pl.col("session").drop_nulls().first()
    )
    is_repeated = (pl.col(KEY) == pl.col(KEY).shift()) & (
        pl.col("session") == pl.col("session").shift()
    )
    carried = pl.col("visit").is_in(sessions.filter(is_repeated)["visit"].implode())
    # An app of one page reports the referrer of its first view for all of them.
    is_echo = pl.col("referrer").is_not_null() & (_RANK.min().over("visit", "referrer") < _RANK)
    opens_best = pl.col("opens") & (_RANK.filter("opens").min().over("visit") == _RANK)
    named = pages.drop_nulls("rank")
    named = named.filter(_RANK.min().over("moment") == _RANK)
    named = named.remove((_RANK == _REFERRED) & is_echo)
    named = named.filter((_RANK != _DOUBTFUL) | opens_best)
    return named.filter((_RANK != _INHERITED) | ((_RANK.min().over("visit") == _RANK) & ~carried))


def _one_for_each_origin(pages: pl.DataFrame) -> pl.DataFrame:
    """A campaign that is missing, or a stand-in such as `(cpc)`, is that of the origin's others."""
    campaign = pl.col("campaign")
    if pages["campaign"].null_count() < len(pages):
        real = pl.when(~campaign.str.contains(r"^\(.*\)$")).then(campaign)
        pages = pages.with_columns(real=real.drop_nulls().first().over("moment", "origin"))
        filled = pl.col("real").forward_fill().backward_fill().fill_null(campaign.first())
        pages = pages.with_columns(campaign=filled.over("visit", "origin"))
    # Of one moment's rows, that which spells out its tags gives the touch its id.
    pages = pages.sort("visit", "time", pl.col("written_source").is_null(), maintain_order=True)
    return pages.filter(
        pl.struct("visit", "origin", campaign.str.to_lowercase()).is_first_distinct()
    )
