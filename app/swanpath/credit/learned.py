"""A model's credit for many journeys at once, with each member's view kept for the intervals."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from swanpath.credit.attention import attend
from swanpath.credit.incremental import shapley
from swanpath.learning.arrays import Floats
from swanpath.learning.model import Model
from swanpath.learning.table import JourneyTable

LearnedMethod = Literal["incremental", "attention"]


@dataclass(frozen=True)
class Shares:
    """What a journey's touches do not get is its baseline."""

    ensemble: Floats  # [T]
    members: Floats  # [M, T]


def learned_shares(model: Model, table: JourneyTable, method: LearnedMethod) -> Shares:
    if not len(table):
        return Shares(np.empty(0), np.empty((model.manifest.config.members, 0)))
    if method == "attention":
        attention = attend(model.networks, table)
        assert attention is not None
        return Shares(attention.credit.mean(0), attention.credit)
    return incremental_shares(model, table, model.member_probabilities(table))


def incremental_shares(model: Model, table: JourneyTable, probabilities: Floats) -> Shares:
    values, at_touches = shapley(model, table), probabilities[:, table.owners]
    return Shares(values.mean(0) / at_touches.mean(0), np.divide(values, at_touches, out=values))
