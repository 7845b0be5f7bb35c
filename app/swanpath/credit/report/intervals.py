"""90% intervals for sums of learned credit."""

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from swanpath.domain.training import TrainingConfig
from swanpath.learning.arrays import Floats
from swanpath.learning.recipes import RECIPES


def half_widths(
    by_journey: sparse.csr_array, by_member: Floats, counts: Floats, config: TrainingConfig
) -> Floats:
    """For each row of a report, from its credit in each journey and each member's sum.

    `by_journey` is [journeys, rows], already times the counts; `by_member` is [members, rows].
    """
    # Who converts is chance: a Poisson sum, in which a row of several journeys is that many draws.
    from_converters = (1 / counts) @ by_journey.power(2)
    if config.members == 1:
        return np.asarray(ndtri(0.95) * np.sqrt(from_converters))
    # A member sees a share f of the users. Such estimates scatter (1 - f) / f times as much, in
    # variance, as the whole data's estimate would over new data.
    share = RECIPES[config.preset].own_share
    from_model = by_member.var(0, ddof=1) * (share / (1 - share) if share < 1 else 1)
    return np.asarray(stdtrit(config.members - 1, 0.95) * np.sqrt(from_converters + from_model))
