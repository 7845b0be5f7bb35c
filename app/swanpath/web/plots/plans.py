"""Today's spend beside the plan's, and each row's response curve."""

from swanpath.formats import amount, ratio
from swanpath.schemas.plans import Curve, Goal, PlanRow, Point
from swanpath.web.plots import figure as base
from swanpath.web.plots.channels import BAR, HATCHED, by_row
from swanpath.web.plots.figure import Figure, Trace


def spend(rows: list[PlanRow]) -> Figure:
    names = [row.key or "(none)" for row in rows]

    def bars(series: str, amounts: list[float], offset: float, marker: Trace) -> Trace:
        texts = (
            base.tooltip(n, f"{series}: {amount(a)}") for n, a in zip(names, amounts, strict=True)
        )
        place = {"x": amounts, "y": [*range(len(rows))], "offset": offset}
        return BAR | place | {"name": series, "marker": marker, **base.hover(texts)}

    traces = [
        bars("Today", [row.spend_now for row in rows], -0.3, HATCHED),
        bars("Plan", [row.spend for row in rows], 0.02, {"color": base.MAIN}),
    ]
    return by_row(traces, [(name, "") for name in names], "Spend", barmode="overlay")


def response(curve: Curve, row: PlanRow, goal: Goal) -> Figure:
    def line(points: list[Point], **style: object) -> Trace:
        texts = (
            f"Spend {amount(one.spend)}: {amount(getattr(one, goal))}"
            + (f"<br>The next unit returns {ratio(one.marginal_roas)}" if one.marginal_roas else "")
            for one in points
        )
        place = {"x": [one.spend for one in points], "y": [getattr(one, goal) for one in points]}
        return place | {"mode": "lines", "line": {"color": base.MAIN, **style}, **base.hover(texts)}

    def dot(name: str, x: float, y: float, **marker: object) -> Trace:
        texts = base.hover([f"{name}: spend {amount(x)}, {goal} {amount(y)}"])
        return {"x": [x], "y": [y], "mode": "markers", "marker": marker, **texts}

    lows, highs = zip(*(getattr(one, f"{goal}_interval") for one in curve.points), strict=True)
    today = (row.spend_now, getattr(row, f"{goal}_now"))
    traces = [
        base.band([one.spend for one in curve.points], lows, highs),
        line(curve.points, dash="dash", width=1.5),
        line([one for one in curve.points if not one.extrapolated], width=4),
        dot("Today", *today, color=base.INK, size=12, symbol="circle-open"),
        dot("Plan", row.spend, getattr(row, goal), **base.DIAMOND),
    ]
    axes = (base.axis(title, tickformat="~s") for title in ("Spend", goal.capitalize()))
    return base.small(traces, *axes)
