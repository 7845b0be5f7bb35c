"""One daily series, with its alarms and notes."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from swanpath.formats import amount
from swanpath.schemas.tracking import Alarm, Note
from swanpath.web.plots import figure as base
from swanpath.web.plots.figure import Figure, Trace

_ALARM, _ALARM_TINT, _OUTAGE_TINT = "#b3261a", "#b3261a24", "#56667226"
_ON_THE_RIGHT = {
    "overlaying": "y",
    "side": "right",
    "rangemode": "tozero",
    "tickmode": "auto",
    "showgrid": False,
}


def series(
    days: Sequence[date],
    name: str,
    values: Sequence[float | None],
    alarms: Sequence[Alarm],
    notes: Sequence[Note],
    spend: Sequence[float | None] | None = None,
) -> Figure:
    def line(name: str, values: Sequence[float | None], **style: object) -> Trace:
        texts = (f"{day}<br>{name}: {amount(one)}" for day, one in zip(days, values, strict=True))
        return base.line(name, [*map(str, days)], [*values], width=1.8, **style) | base.hover(texts)

    def marks(name: str, some: Sequence[Alarm | Note], height: float, **marker: object) -> Trace:
        texts = (
            base.tooltip(one.message if isinstance(one, Alarm) else one.text, _dates(one))
            for one in some
        )
        place = {"x": [str(max(one.first_day, days[0])) for one in some], "y": [height] * len(some)}
        style = {"mode": "markers", "marker": {"size": 11, **marker}, "yaxis": "y3"}
        return place | style | {"name": name, "cliponaxis": False, **base.hover(texts)}

    notes = [one for one in notes if one.first_day <= days[-1] and days[0] <= one.last_day]
    outages, plain = ([one for one in notes if one.outage == is_so] for is_so in (True, False))
    traces = [line(name, values, color=base.MAIN)]
    if spend is not None:
        traces.append(line("Spend", spend, color=base.SECOND, dash="dot") | {"yaxis": "y2"})
    traces += [
        marks("Alarm", alarms, 0.95, color=_ALARM, symbol="x"),
        marks("Outage", outages, 0.85, color=base.MUTED, symbol="square"),
        marks("Note", plain, 0.95, color=base.INK, symbol="triangle-down"),
    ]
    return base.figure(
        [one for one in traces if one["x"]],
        height=230,
        xaxis=base.axis(type="date", range=[str(days[0]), str(days[-1])], showgrid=False),
        yaxis=base.axis(rangemode="tozero"),
        yaxis2=base.axis(**_ON_THE_RIGHT),
        yaxis3=base.axis(overlaying="y", range=[0, 1], visible=False),
        shapes=[
            *(_band(one, _ALARM_TINT) for one in alarms),
            *(_band(one, _OUTAGE_TINT) for one in outages),
        ],
    )


def _dates(one: Alarm | Note) -> str:
    return " to ".join(dict.fromkeys(map(str, (one.first_day, one.last_day))))


def _band(one: Alarm | Note, colour: str) -> dict[str, Any]:
    """Shades its days. A day is drawn at its midnight, so this reaches half a day to each side."""
    return base.shade(f"{one.first_day - timedelta(1)} 12:00", f"{one.last_day} 12:00", colour)
