"""What each channel does over time: how its effect fades, and how repeats saturate."""

import numpy as np

from swanpath.columnar.arrays import Floats
from swanpath.credit.estimator import INTERVAL
from swanpath.domain.journey import DAY
from swanpath.reports.evidence import Verdict, of_channel
from swanpath.schemas.models import ChannelEffect, LiftCurve
from swanpath.timelines.curves import TimelineCurves

_POINTS = 61
_MOST_TOUCHES = 8
# Long enough for the slowest shape to fall by half.
_DAYS_TO_SEARCH = np.append(0, np.geomspace(1 / 48, 120, 400))


def effects_of(curves: TimelineCurves, fatal: Verdict | None) -> list[ChannelEffect]:
    """Returns each channel's carryover and saturation curves, the strongest first."""
    effects = [_effect(curves, place, fatal) for place in range(len(curves.findings.channels))]
    return sorted(effects, key=lambda effect: -effect.lift)


def _effect(curves: TimelineCurves, place: int, fatal: Verdict | None) -> ChannelEffect:
    test = curves.findings.channels[place]
    # Closer together at first, where an effect changes most.
    days = np.linspace(0, 1, _POINTS) ** 2 * min(curves.findings.lookback / DAY, 60)
    fading = _band(days, curves.lift(place, days, np.ones(1)), test.is_confounded)
    peak, touches = int(np.argmax(fading.lift)), np.arange(1.0, _MOST_TOUCHES + 1)
    repeated = curves.lift(place, np.full(len(touches), days[peak]), touches)
    half_lives = _half_lives(curves.lift(place, _DAYS_TO_SEARCH, np.ones(1)))
    is_known = len(half_lives) >= INTERVAL[1] * len(curves)
    verdict = fatal or of_channel(test)
    return ChannelEffect(
        channel=test.name,
        kind=test.kind,
        evidence=verdict.evidence,
        evidence_note=verdict.note,
        lift=fading.lift[peak],
        lift_interval=(fading.low[peak], fading.high[peak]),
        half_life_days=float(np.median(half_lives)) if is_known else None,
        half_life_interval=np.quantile(half_lives, INTERVAL).tolist() if is_known else None,
        fading=fading,
        saturation=_band(touches, repeated, test.is_confounded),
    )


def _band(x: Floats, draws: Floats, is_confounded: bool) -> LiftCurve:
    """Returns the draws' mean and band. A confounded channel gets the middle of its bounds."""
    mean, (low, high) = draws.mean(0), np.quantile(draws, INTERVAL, axis=0)
    if is_confounded:
        mean, low = mean / 2, 0 * low
    low, high = np.minimum(low, mean), np.maximum(high, mean)
    return LiftCurve(x=x.tolist(), lift=mean.tolist(), low=low.tolist(), high=high.tolist())


def _half_lives(draws: Floats) -> Floats:
    """Returns the half-life of each draw in which the channel has an effect."""
    draws = draws[draws.any(1)]
    is_high = draws >= draws.max(1, keepdims=True, initial=0) / 2
    return np.asarray((is_high * _DAYS_TO_SEARCH).max(1))
