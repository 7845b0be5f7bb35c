"""What all figures share. Series differ in shape or pattern, and never in colour alone."""

from collections.abc import Iterable, Sequence
from typing import Any

Figure = dict[str, Any]
Trace = dict[str, Any]

INK, MUTED, GRID = "#17252e", "#566672", "#e6ebee"
MAIN, MAIN_TINT, SECOND, SECOND_TINT = "#12788c", "#12788c2e", "#b8660b", "#b8660b29"

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "%": "&#37;"})
_FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, "Liberation Sans", sans-serif'
_LINE_OF_A_TOOLTIP = 40


def text(name: str, most: int | None = None) -> str:
    """plotly.js reads tags and %{...} in text. A long name loses its middle, since campaigns
    tend to differ at their ends."""
    if most is not None and len(name) > most:
        name = f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"
    return name.translate(_ENTITIES)


def tooltip(name: str, *lines: str) -> str:
    """A user's name for something, in full, above lines of our own."""
    size = _LINE_OF_A_TOOLTIP
    pieces = [name[start : start + size] for start in range(0, len(name), size)]
    return "<br>".join(map(text, [*pieces, *lines]))


def hover(texts: Iterable[str]) -> Trace:
    return {"hovertext": list(texts), "hoverinfo": "text"}


def whiskers(
    values: Sequence[float | None], intervals: Sequence[tuple[float, float] | None]
) -> dict[str, Any]:
    pairs = [(value or 0, interval) for value, interval in zip(values, intervals, strict=True)]
    return {
        "array": [interval and interval[1] - value for value, interval in pairs],
        "arrayminus": [interval and value - interval[0] for value, interval in pairs],
        "color": INK,
        "thickness": 1.5,
        "width": 4,
    }


def guide(name: str, x: Sequence[float | str], y: Sequence[float]) -> Trace:
    """A dashed line to judge the data by."""
    line = {"color": MUTED, "dash": "dash", "width": 1.5}
    return {"name": name, "x": x, "y": y, "mode": "lines", "line": line, "hoverinfo": "skip"}


def axis(title: str = "", /, **settings: Any) -> dict[str, Any]:
    return {
        "title": {"text": title, "font": {"size": 12, "color": MUTED}, "standoff": 8},
        "gridcolor": GRID,
        "zerolinecolor": "#aab6be",
        "automargin": True,
        "ticklabelstandoff": 5,
        # So that a finger on a plot scrolls the page.
        "fixedrange": True,
        **settings,
    }


def figure(traces: list[Trace], height: int = 300, **layout: Any) -> Figure:
    legend = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"}
    return {
        "data": traces,
        "layout": {
            "height": height,
            "font": {"family": _FONT, "size": 13, "color": INK},
            "margin": {"l": 8, "r": 12, "t": 34, "b": 8},
            "showlegend": True,
            "legend": legend | {"itemclick": False, "itemdoubleclick": False},
            "hovermode": "closest",
            "hoverlabel": {"bgcolor": "white", "align": "left", "font": {"color": INK}},
            "dragmode": False,
            **layout,
        },
    }
