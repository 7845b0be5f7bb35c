"""How many days and how many touches conversions take."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from swanpath.domain.journey import DAY
from swanpath.formats import counted, duration, percent
from swanpath.schemas.reports import Band
from swanpath.web.plots import figure as base
from swanpath.web.plots.figure import Figure


def days(low: float, high: float | None) -> str:
    if high is None:
        return f"Over {low:g} days"
    return f"Up to {duration(high * DAY)}" if low < 1 else f"{low:g} to {high:g} days"


def touches(low: float, high: float | None) -> str:
    if high is None:
        return f"Over {low:g} touches"
    return (
        counted(high, "touch", "touches") if high == low + 1 else f"{low + 1:g} to {high:g} touches"
    )


@dataclass(frozen=True)
class Spread:
    labels: list[str]
    conversions: list[float]

    @classmethod
    def of(cls, bands: list[Band], label: Callable[[float, float | None], str]) -> Self | None:
        lows = [0, *(one.up_to or 0 for one in bands)]
        labels = [label(low, one.up_to) for low, one in zip(lows, bands, strict=False)]
        return cls(labels, [one.conversions for one in bands]) if bands else None

    @property
    def median(self) -> str:
        half, sums = sum(self.conversions) / 2, accumulate(self.conversions)
        return next(label for label, n in zip(self.labels, sums, strict=True) if n >= half)

    @property
    def figure(self) -> Figure:
        shares = [one / sum(self.conversions) for one in self.conversions]
        bars = {
            "type": "bar",
            "orientation": "h",
            "x": self.conversions,
            "y": self.labels,
            "marker": {"color": base.MAIN},
            "text": [base.text(percent(share, 0)) for share in shares],
            "textposition": "outside",
            "cliponaxis": False,
            **base.hover(counted(one, "conversion") for one in self.conversions),
        }
        return base.figure(
            [bars],
            70 + 30 * len(shares),
            showlegend=False,
            margin={"l": 8, "r": 36, "t": 4, "b": 8},
            xaxis=base.axis("Conversions"),
            yaxis=base.axis(type="category", autorange="reversed", showgrid=False),
        )
