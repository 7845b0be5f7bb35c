"""Journeys and their credit as files. Text that looks like a formula stays text."""

import codecs
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from swanpath.attribution.timelines import Credited
from swanpath.domain.journey import FeatureKind, Journey, Touch
from swanpath.experiments.calibration import is_settled
from swanpath.reports.formats import as_text
from swanpath.reports.segment import Segment
from swanpath.reports.sums import rule_shares
from swanpath.runtime.process import scratch_folder
from swanpath.schemas.reports import (
    Format,
    Method,
    RuleOptions,
)

if TYPE_CHECKING:
    from swanpath.reports.scoring import Scorer

_TIMES = ("time", "converted_at")
_OF_A_TOUCH = {
    "position": pl.Int64,
    "time": pl.Float64,
    "channel": pl.String,
    "campaign": pl.String,
}
_OF_A_JOURNEY = {"journey_id": pl.String, "user_id": pl.String}
_OUTCOME = {
    "converted": pl.Boolean,
    "converted_at": pl.Float64,
    "value": pl.Float64,
    "count": pl.Float64,
}
_CREDIT = {
    "converted_at": pl.Float64,
    "share": pl.Float64,
    "conversions": pl.Float64,
    "value": pl.Float64,
}

MEDIA_TYPES: dict[Format, str] = {
    "csv": "text/csv",
    "jsonl": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
}

_RFC_3339 = "%Y-%m-%dT%H:%M:%S%.fZ"


def touch_rows(journeys: Sequence[Journey], kinds: Mapping[str, FeatureKind]) -> pl.DataFrame:
    """A row for each touch, and one for a journey that has none. An import reads it back."""
    features = {
        name: pl.Float64 if kind == "number" else pl.String for name, kind in sorted(kinds.items())
    }

    def rows() -> Iterator[tuple[Any, ...]]:
        for journey in journeys:
            outcome = (journey.converted, journey.converted_at, journey.value, journey.count)
            context = {f"context.{name}": value for name, value in journey.context.items()}
            for position, touch in (
                enumerate(journey.touches, 1) if journey.touches else [(0, None)]
            ):
                own = {f"features.{name}": v for name, v in touch.features.items()} if touch else {}
                yield (
                    *(journey.id, journey.user_id, *_touch_cells(position, touch)),
                    *(touch.cost if touch else None, *outcome, *map((context | own).get, features)),
                )

    schema = _OF_A_JOURNEY | _OF_A_TOUCH | {"cost": pl.Float64} | _OUTCOME | features
    return _with_times(pl.DataFrame(list(rows()), schema, orient="row"))


def credit_rows(
    journeys: Sequence[Journey],
    method: Method,
    options: RuleOptions,
    scorer: "Scorer | None",
) -> pl.DataFrame:
    """A row for each touch of each converter, and for what no touch gets. Together they make up
    the report's total. A touch of the user's earlier journeys has no position."""
    curves = scorer and scorer.curves(method)
    journeys = journeys if curves else [journey for journey in journeys if journey.converted]
    segment = Segment.of(enumerate(journeys))
    every_touch = [touch for journey in journeys for touch in journey.touches]
    shares = _shares(segment, method, options, scorer)
    calibration = scorer.calibration if scorer else None

    def evidence(touch: Touch) -> str:
        own = curves.findings.evidence_for(touch.channel) if curves and touch.time else "unchecked"
        own = "doubtful" if scorer and scorer.has_failed else own
        retained = calibration.retained_of(touch.channel, touch.campaign) if calibration else 1
        return "experiment" if is_settled(retained, own == "doubtful") else own

    def rows() -> Iterator[tuple[Any, ...]]:
        for row in np.flatnonzero(segment.table.converted).tolist():
            journey, earned = journeys[row], shares[row]
            first = int(segment.table.ends[row]) - len(journey.touches)
            parts: list[tuple[str, int | None, Touch | None, float]] = [
                ("touch", place + 1, touch, earned.pop(first + place, 0.0))
                for place, touch in enumerate(journey.eligible_touches())
            ]
            parts = [*(("touch", None, every_touch[n], one) for n, one in earned.items()), *parts]
            if not parts:
                parts.append(("unattributed", None, None, 1.0))
            elif method == "incremental":
                parts.append(("baseline", None, None, 1 - sum(part[-1] for part in parts)))
            worth = 1 if journey.value is None else journey.value
            for kind, position, touch, share in parts:
                amounts = (share, share * journey.count, share * journey.count * worth)
                judged = [touch and evidence(touch)] if method == "incremental" else []
                yield (
                    *(journey.id, journey.user_id, kind, *_touch_cells(position, touch)),
                    *(journey.converted_at, *amounts, *judged),
                )

    schema = _OF_A_JOURNEY | {"kind": pl.String} | _OF_A_TOUCH | _CREDIT
    schema |= {"evidence": pl.String} if method == "incremental" else {}
    return _with_times(pl.DataFrame(list(rows()), schema, orient="row"))


def _shares(
    segment: Segment, method: Method, options: RuleOptions, scorer: "Scorer | None"
) -> defaultdict[int, dict[int, float]]:
    """By the places in the segment of the order, and of the touch."""
    rows, credits = segment.converters, []
    if method == "incremental" or method == "attention":
        assert scorer is not None
        credits = list(scorer.credit(segment, method)) if len(segment.keys) else []
    elif len(rows):
        players = segment.converter_table.touch_columns["channel"].values
        own = rule_shares(segment, method, options, players)[None]
        credits = [Credited(np.repeat(rows, segment.eligible[rows]), segment.touches_of(rows), own)]
    shares: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for one in credits:
        for order, touch, share in zip(
            one.orders.tolist(), one.touches.tolist(), one.shares[0].tolist(), strict=True
        ):
            shares[order][touch] = share
    return shares


def _touch_cells(position: int | None, touch: Touch | None) -> tuple[Any, ...]:
    return (position, touch.time, touch.channel, touch.campaign) if touch else (None,) * 4


def _with_times(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        (pl.col(_TIMES) * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
    )


def write_frames(frames: Iterable[pl.DataFrame], kind: Format) -> Iterator[bytes]:
    """There must be at least one frame, though it may be empty."""
    if kind == "parquet":
        yield from _parquet(frames)
        return
    for number, frame in enumerate(frames):
        frame = frame.with_columns(pl.selectors.datetime().dt.to_string(_RFC_3339))
        if kind == "jsonl":
            yield frame.write_ndjson().encode()
        else:
            text = _safe_for_spreadsheets(frame).write_csv(include_header=number == 0)
            # The byte order mark tells Excel that the file is UTF-8.
            yield (b"" if number else codecs.BOM_UTF8) + text.encode()


def _safe_for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        pl.Series(column.name, [as_text(text) for text in column], pl.String)
        for column in frame
        if column.dtype == pl.String
    )


def _parquet(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """It ends in an index of its parts, so it is put together on disk before any of it is sent."""
    with scratch_folder() as folder:
        parts, whole = [], folder / "whole"
        for number, frame in enumerate(frames):
            parts.append(folder / str(number))
            frame.write_parquet(parts[-1], compression="lz4")
        pl.scan_parquet(parts, glob=False).sink_parquet(whole)
        with whole.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
