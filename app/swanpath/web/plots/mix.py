"""What the media mix model found: the outcome's parts, its holdout, and each channel's curves."""

from datetime import date

import numpy as np

from swanpath.formats import UNITS, amount, percent
from swanpath.schemas.mix import Holdout, MixChannel, MixFit
from swanpath.web.plots import figure as base
from swanpath.web.plots.figure import Figure, Trace

HELD_OUT = {"arrivals": "new visitors", "conversions": "conversions", "value": "revenue"}

# The colour and the pattern of each stacked channel. Any further channels are stacked as one.
_FILLS = (
    (base.MAIN, ""),
    ("#e39a3b", "/"),
    ("#5b4b9a", ""),
    ("#7cb87a", "."),
    ("#b5483a", ""),
    ("#7fb2e0", "\\"),
    ("#8a6d4b", "x"),
)


def by_size(fit: MixFit) -> list[MixChannel]:
    return sorted(fit.channels, key=lambda one: -one.effect)


def outcome(fit: MixFit) -> Figure:
    channels, weeks = by_size(fit), _days(fit.weeks)
    alone = len(channels) if len(channels) <= len(_FILLS) else len(_FILLS) - 1
    parts = [("Baseline", fit.baseline), *((one.channel, one.by_week) for one in channels[:alone])]
    if others := channels[alone:]:
        summed = np.sum([one.by_week for one in others], 0).tolist()
        parts.append((f"{len(others)} other channels", summed))
    traces: list[Trace] = [
        {
            "name": base.text(name, 24),
            "x": weeks,
            "y": amounts,
            "stackgroup": "outcome",
            "line": {"width": 0},
            "fillpattern": {"bgcolor": colour, "fgcolor": "white", "shape": shape, "size": 6},
            "fillcolor": colour,
            **base.hover(
                base.tooltip(name, f"Week of {week}: {amount(own)} of {amount(whole)}")
                for week, own, whole in zip(weeks, amounts, fit.outcome, strict=True)
            ),
        }
        for (name, amounts), (colour, shape) in zip(parts, [("#cdd6db", ""), *_FILLS], strict=False)
    ]
    if changes := _days([one.day for one in fit.tracking_changes]):
        # One trace, which a gap breaks into a line for each change.
        x = [end for day in changes for end in (day, day, None)]
        lines = {"x": x, "y": [0, max(fit.outcome), None] * len(changes)}
        traces.append(base.guide("Tracking changed", [], []) | lines)
    figure = base.figure(
        traces,
        380,
        xaxis=base.axis(type="date", showgrid=False),
        yaxis=base.axis(f"{UNITS[fit.unit].capitalize()} a week", rangemode="tozero"),
    )
    figure["layout"]["legend"]["traceorder"] = "normal"
    return figure


def holdout(held: Holdout) -> Figure:
    weeks = _days(held.weeks)
    texts = [
        f"Week of {week}: {amount(actual)}<br>Predicted {base.with_range(mean, ends, amount)}"
        for week, actual, mean, *ends in zip(
            weeks, held.actual, held.predicted, held.low, held.high, strict=True
        )
    ]
    actual = {"name": "Actual", "x": weeks, "y": held.actual, "mode": "markers"}
    return base.figure(
        [
            base.band(weeks, held.low, held.high),
            base.line("Predicted", weeks, held.predicted) | base.hover(texts),
            actual | {"marker": base.DIAMOND} | base.hover(texts),
        ],
        xaxis=base.axis(type="date", tickformat="%-d %b", showgrid=False),
        yaxis=base.axis(f"{HELD_OUT[held.of].capitalize()} a week", rangemode="tozero"),
    )


def adstock(channel: MixChannel) -> Figure:
    return base.small(
        base.banded(channel.adstock, channel.adstock.mean, percent, "Day "),
        xaxis=base.axis("Days since the spend"),
        yaxis=base.axis("Share of the effect", tickformat=".1~%", rangemode="tozero"),
    )


def response(channel: MixChannel, what: str) -> Figure:
    usual = base.guide("Usual spend", [channel.usual_spend] * 2, [0, max(channel.response.high)])
    return base.small(
        [*base.banded(channel.response, channel.response.mean, amount, "Spend "), usual],
        xaxis=base.axis("Spend a day", tickformat="~s"),
        yaxis=base.axis(f"{what.capitalize()} a day", rangemode="tozero"),
    )


def at_usual_spend(channel: MixChannel, multiple: float = 1) -> float:
    curve = channel.response
    return float(np.interp(multiple * channel.usual_spend, curve.x, curve.mean))


def prior_and_posterior(channel: MixChannel, what: str) -> Figure:
    found, quiet = channel.densities, {"hoverinfo": "skip"}
    # A tick at each power of ten, and at 2 and 5 too if there would be few.
    ticks = {"dtick": "D2" if found.effect[-1] < 50 * found.effect[0] else 1, "tickformat": "~s"}
    prior = base.line("Prior", found.effect, found.prior, color=base.SECOND, width=2, dash="dash")
    posterior = base.line("Posterior", found.effect, found.posterior)
    return base.small(
        [prior | quiet, posterior | quiet | {"fill": "tozeroy", "fillcolor": base.MAIN_TINT}],
        xaxis=base.axis(f"{what.capitalize()} caused, log scale", type="log", **ticks),
        yaxis=base.axis(showticklabels=False, showgrid=False, rangemode="tozero"),
    )


def _days(days: list[date]) -> list[str]:
    return [day.isoformat() for day in days]
