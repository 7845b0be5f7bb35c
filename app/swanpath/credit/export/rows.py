"""The rows of each export."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from swanpath.credit.learned import learned_shares
from swanpath.credit.report.ledger import Ledger
from swanpath.credit.report.methods import rule_shares
from swanpath.credit.report.query import Method, RuleOptions
from swanpath.domain.journey import FeatureKind, Journey, Touch
from swanpath.learning.model import Model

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
    journeys: Sequence[Journey], method: Method, options: RuleOptions, model: Model | None
) -> pl.DataFrame:
    """A row for each touch of each converter, and for what no touch gets. Together they make up
    the report's total."""
    converters = [journey for journey in journeys if journey.converted]
    shares = iter(_shares(Ledger.of(converters), method, options, model))

    def rows() -> Iterator[tuple[Any, ...]]:
        for journey in converters:
            touches = journey.eligible_touches()
            parts: list[tuple[str, int, Touch | None, float]] = [
                ("touch", position, touch, next(shares))
                for position, touch in enumerate(touches, 1)
            ]
            if not touches:
                parts.append(("unattributed", 0, None, 1.0))
            elif method == "incremental":
                parts.append(("baseline", 0, None, 1 - sum(part[-1] for part in parts)))
            worth = 1 if journey.value is None else journey.value
            for kind, position, touch, share in parts:
                yield (
                    *(journey.id, journey.user_id, kind, *_touch_cells(position, touch)),
                    *(
                        journey.converted_at,
                        share,
                        share * journey.count,
                        share * journey.count * worth,
                    ),
                )

    schema = _OF_A_JOURNEY | {"kind": pl.String} | _OF_A_TOUCH | _CREDIT
    return _with_times(pl.DataFrame(list(rows()), schema, orient="row"))


def _shares(
    ledger: Ledger, method: Method, options: RuleOptions, model: Model | None
) -> list[float]:
    table = ledger.take(ledger.converters)
    if not len(table):
        return []
    if method == "incremental" or method == "attention":
        assert model is not None
        shares = learned_shares(model, table, method).ensemble
    else:
        shares = rule_shares(ledger, method, options, players=table.touch_columns["channel"].values)
    return list(np.asarray(shares).tolist())


def _touch_cells(position: int, touch: Touch | None) -> tuple[Any, ...]:
    return (position, touch.time, touch.channel, touch.campaign) if touch else (None,) * 4


def _with_times(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        (pl.col(_TIMES) * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
    )
