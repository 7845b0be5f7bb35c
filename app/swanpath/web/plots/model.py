"""How a model learned, and how well it predicts."""

from swanpath.domain.journey import DAY
from swanpath.formats import amount, counted, duration, percent
from swanpath.schemas.models import CalibrationBin, Curve, LiftCurve
from swanpath.services.profiles import Delays, LossCurve
from swanpath.web.plots import figure as base
from swanpath.web.plots.figure import Figure, Trace

_LOSSES = {
    "training_loss": ("Training", base.MAIN, base.MAIN_TINT, "solid", "circle"),
    "check_loss": ("Users kept aside", base.SECOND, base.SECOND_TINT, "dot", "diamond"),
}
_DELAY_TICKS = {"1 s": 1, "1 min": 60, "1 hour": 3600, "1 day": DAY, "30 days": 30 * DAY}
_MORE_DELAY_TICKS = {"10 s": 10, "10 min": 600, "6 hours": DAY / 4, "7 days": 7 * DAY}
_SHARES = {"tickformat": ".1~%", "rangemode": "tozero"}
_WHOLE = _SHARES | {"range": [0, 1.02], "dtick": 0.25}


def learning(curves: dict[str, LossCurve]) -> Figure | None:
    traces: list[Trace] = []
    for loss, curve in curves.items():
        name, colour, tint, dash, symbol = _LOSSES[loss]
        epochs = [*range(1, len(curve.mean) + 1)]
        texts = (
            f"Epoch {epoch}: {mean:.4f}<br>{low:.4f} to {high:.4f}, {counted(members, 'member')}"
            for epoch, mean, low, high, members in zip(
                epochs, curve.mean, curve.p10, curve.p90, curve.members, strict=True
            )
        )
        mean = {
            "mode": "lines+markers" if len(epochs) <= 30 else "lines",
            "line": {"color": colour, "dash": dash},
            "marker": {"symbol": symbol},
        }
        traces += [
            base.band(epochs, curve.p10, curve.p90, fillcolor=tint, showlegend=False),
            base.line(name, epochs, curve.mean) | mean | base.hover(texts),
        ]
    if not traces:
        return None
    step = 1 + max(len(curve.mean) for curve in curves.values()) // 10
    return base.figure(traces, xaxis=base.axis("Epoch", dtick=step), yaxis=base.axis("Loss"))


def roc(curve: Curve) -> Figure:
    texts = _point_texts(curve, "Finds {y} of converters, with {x} of the others")
    line = base.line("Model", curve.x, curve.y) | base.hover(texts)
    return base.figure(
        [line, base.guide("Chance", [0, 1], [0, 1])],
        xaxis=base.axis("Others taken for converters", **_WHOLE),
        yaxis=base.axis("Converters found", **_WHOLE),
    )


def _point_texts(curve: Curve, template: str) -> list[str]:
    points = zip(curve.x, curve.y, strict=True)
    return [base.text(template.format(x=percent(x), y=percent(y))) for x, y in points]


def precision_recall(curve: Curve) -> Figure:
    texts = _point_texts(curve, "Precision {y} at recall {x}")
    # Steps, since precision is not linear between two thresholds.
    steps = base.line("Model", [0, *curve.x], [curve.y[0], *curve.y], shape="vh")
    return base.figure(
        [steps | base.hover(["", *texts]), base.guide("Chance", [0, 1], [curve.y[-1]] * 2)],
        xaxis=base.axis("Recall", **_WHOLE),
        yaxis=base.axis("Precision", **_SHARES),
    )


def calibration(bins: list[CalibrationBin]) -> Figure:
    predicted, actual = [one.predicted for one in bins], [one.actual for one in bins]
    texts = (
        base.text(f"{amount(b.journeys)} journeys: predicted {percent(b.predicted)}, ")
        + base.text(f"actual {percent(b.actual)}")
        for b in bins
    )
    top = 1.05 * max(*predicted, *actual)
    points = base.line("Model", predicted, actual) | {"mode": "lines+markers"} | base.hover(texts)
    return base.figure(
        [points, base.guide("Perfect", [0, top], [0, top])],
        xaxis=base.axis("Predicted rate", **_SHARES),
        yaxis=base.axis("Actual rate", **_SHARES),
    )


def delays(curve: Delays) -> Figure:
    texts = (
        base.text(f"{percent(share)} within {duration(seconds)}")
        for seconds, share in zip(curve.seconds, curve.shares, strict=True)
    )
    first, last = curve.seconds[0], curve.seconds[-1]
    ticks = _DELAY_TICKS | (_MORE_DELAY_TICKS if last < 2_000 * first else {})
    if sum(first <= seconds <= last for seconds in ticks.values()) < 2:
        ticks = {duration(first): first, duration(last): last}
    return base.figure(
        [base.line("All channels", curve.seconds, curve.shares) | base.hover(texts)],
        xaxis=base.axis(
            "Time since the last touch", type="log", tickvals=[*ticks.values()], ticktext=[*ticks]
        ),
        yaxis=base.axis("Conversions that are in", **_WHOLE),
    )


def lift(curve: LiftCurve, along: str) -> Figure:
    return base.figure(
        base.banded(curve, curve.lift, lambda share: percent(share, 0)),
        xaxis=base.axis(along),
        yaxis=base.axis("An order is likelier by", **_SHARES),
    )
