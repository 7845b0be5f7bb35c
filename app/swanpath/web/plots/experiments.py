"""What each experiment measured, beside what the model claims for it."""

from swanpath.formats import amount
from swanpath.schemas.experiments import ArmLift
from swanpath.schemas.reports import Interval
from swanpath.web.plots import figure as base
from swanpath.web.plots.channels import by_row
from swanpath.web.plots.figure import Figure, Trace


def against_the_model(arms: list[tuple[str, ArmLift]]) -> Figure:
    names = [name for name, _ in arms]
    measured = [(arm.conversions, arm.conversions_interval) for _, arm in arms]
    traces = [
        _dots("Experiment", names, measured, -0.12) | {"marker": {"color": base.MAIN, "size": 11}}
    ]
    claimed = [(arm.model_conversions, arm.model_conversions_interval) for _, arm in arms]
    if known := [(one, ends) for one, ends in claimed if one is not None and ends]:
        traces.append(_dots("Model, uncorrected", names, known, 0.14) | {"marker": base.DIAMOND})
    return by_row(traces, [(name, "") for name in names], "Conversions added, with 90% intervals")


def _dots(
    series: str, names: list[str], points: list[tuple[float, Interval]], offset: float
) -> Trace:
    values = [value for value, _ in points]
    texts = (
        f"{series}: {amount(one)} ({amount(low)} to {amount(high)})" for one, (low, high) in points
    )
    return {
        "name": series,
        "mode": "markers",
        "x": values,
        "y": [place + offset for place in range(len(points))],
        "error_x": base.whiskers(values, [ends for _, ends in points]),
        **base.hover(map(base.tooltip, names, texts)),
    }
