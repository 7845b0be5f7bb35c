"""A journey's chance of converting with touches added or removed, worked out as its credit is.

Scoring the changed journey afresh would not do. A touch's age counts from the last one, so without
that the others would become younger, and taking a useful touch away could raise the chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import expit, logit

from swanpath.attribution.shapley import chances_of_subsets
from swanpath.columnar.arrays import Floats
from swanpath.columnar.table import tabulate
from swanpath.credit.estimator import INTERVAL
from swanpath.domain.journey import Journey
from swanpath.model.ensemble import Model
from swanpath.schemas.attribution import Movement
from swanpath.timelines.credit import timeline_shares
from swanpath.timelines.curves import TimelineCurves

_TINY = 1e-9


@dataclass(frozen=True)
class WhatIf:
    # With every touch: the stored ones, and those that are added.
    whole: Journey
    is_stored: Sequence[bool]
    is_kept: Sequence[bool]

    def only(self, touches: Sequence[bool]) -> Journey:
        return replace(self.whole, touches=list(compress(self.whole.touches, touches)))


def movement(model: Model, asked: WhatIf, earlier: Sequence[Journey]) -> Movement:
    """Returns how the change moves the probability. `earlier` are the person's earlier journeys."""
    before = model.member_probabilities(tabulate([asked.only(asked.is_stored)]))[:, 0]
    touches = asked.whole.eligible_touches()
    if not touches:
        after = draws = before
    elif model.curves is not None and touches[0].time is not None:
        ratios = _rate_ratios(model.curves, asked, earlier)
        after = 1 - (1 - before) ** ratios[0]
        draws = 1 - (1 - np.resize(before, len(ratios) - 1)) ** ratios[1:]
    elif model.scores_empty_journeys:
        inside = np.array([asked.is_stored, asked.is_kept], np.float64).T[: len(touches)]
        chances = chances_of_subsets(model, tabulate([asked.whole]), np.ascontiguousarray(inside))
        stored, kept = _logit(chances).T
        after = draws = expit(_logit(before) + kept - stored)
    else:
        # Such a model has no incremental credit to agree with.
        after = draws = model.member_probabilities(tabulate([asked.only(asked.is_kept)]))[:, 0]
    low, high = np.quantile(draws - np.resize(before, len(draws)), INTERVAL).tolist()
    return Movement(
        before=before.mean(),
        after=after.mean(),
        interval=np.quantile(draws, INTERVAL).tolist() if len(before) > 1 else None,
        is_disputed=low < -_TINY and high > _TINY,
    )


def _logit(chances: Floats) -> Floats:
    return np.asarray(logit(chances.astype(np.float64).clip(_TINY, 1 - _TINY)))


def _rate_ratios(curves: TimelineCurves, asked: WhatIf, earlier: Sequence[Journey]) -> Floats:
    """Returns the changed journey's rate of ordering over the stored one's: the mean's, and then
    each draw's. The baseline rate is the same in both, so its share tells the total."""
    whole = asked.whole
    last = tabulate([whole]).last_touch_times[0]
    moment = (whole.converted_at or last) if whole.converted else last + curves.findings.usual_gap

    def baseline(journey: Journey) -> Floats:
        every = [journey, *earlier]
        table, shares = tabulate(every), np.ones(1 + len(curves))
        given = np.array([one.converted_at for one in every], np.float64)
        ordered_at = np.where(table.converted & np.isnan(given), table.last_touch_times, given)
        people, moments = np.zeros(len(every), np.int64), np.array([moment])
        for credit in timeline_shares(curves, table, people, ordered_at, people[:1], moments):
            shares -= credit.shares.sum(1)
        return shares.clip(1e-3)

    return baseline(asked.only(asked.is_stored)) / baseline(asked.only(asked.is_kept))
