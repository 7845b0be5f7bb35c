"""Incremental credit: each touch's Shapley value of the calibrated probability.

A subset of a journey is the journey with the other touches taken out of the network's sums. The
touches that remain keep their ages and positions, so each is encoded only once.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from swanpath.attribution.attention import attend
from swanpath.model.arrays import Floats, joined
from swanpath.model.ensemble import Model, to_numpy
from swanpath.model.hashing import fixed_uniform
from swanpath.model.table import JourneyTable
from swanpath.nn.batch import Batch
from swanpath.nn.network import SummingNetwork
from swanpath.schemas.reports import LearnedMethod

EXACT_UP_TO = 7
_SAMPLED_SUBSETS = 128


def shapley(model: Model, table: JourneyTable, marginal: bool = False) -> Floats:
    """[M, T]. In each member, a journey's values sum to its probability less that of no touch.
    A `marginal` value is instead what that probability would lose without the one touch."""
    members = model.manifest.config.members
    values = np.empty((members, table.lengths.sum()))
    for length in np.unique(table.lengths[table.lengths > 0]).tolist():
        rows = np.flatnonzero(table.lengths == length)
        method = _exact if length <= EXACT_UP_TO else _sampled
        subsets = 2**length if method is _exact else _order_count(length) * (length + 1)
        if marginal:
            method, subsets = _left_out, length + 1
        batches = model.networks.batches(table.take(rows), members * (subsets // (length + 1)))
        touches = table.touches_of(rows, table.lengths[rows])
        parts = (method(model, batch, length).reshape(members, -1) for batch in batches)
        values[:, touches] = joined(parts, len(touches))
    return values


def _exact(model: Model, batch: Batch, length: int) -> Floats:
    """Over all subsets: [M, B, length]."""
    inside, coefficients = _subsets(length)
    game = _Game(model, batch, length)
    worth = game.worth(game.terms @ torch.from_numpy(inside).to(game.terms))
    return worth @ coefficients.T


def _left_out(model: Model, batch: Batch, length: int) -> Floats:
    game, inside = _Game(model, batch, length), 1 - np.eye(length, length + 1, 1)
    worth = game.worth(game.terms @ torch.from_numpy(inside).to(game.terms))
    return worth[..., :1] - worth[..., 1:]


def _sampled(model: Model, batch: Batch, length: int) -> Floats:
    """Over a few orders of arrival, which differ from member to member."""
    game = _Game(model, batch, length)
    members, neurons, rows, journeys, _ = game.terms.shape
    orders = _orders(members, length)
    index = torch.from_numpy(orders).to(game.terms.device).view(members, 1, 1, 1, -1)
    arrivals = game.terms.gather(-1, index.expand(-1, neurons, rows, journeys, -1))
    running = pad(arrivals.view(*arrivals.shape[:-1], -1, length).cumsum(-1), (1, 0))
    worth = game.worth(running.flatten(-2)).reshape(members, journeys, -1, length + 1)
    gains = np.take_along_axis(np.diff(worth), orders.argsort()[:, None], axis=-1)
    return np.asarray(gains.mean(2))


class _Game:
    """Journeys of one length, ready to be scored with any of their touches left out."""

    def __init__(self, model: Model, batch: Batch, length: int) -> None:
        network = model.networks.members
        assert isinstance(network, SummingNetwork)
        self._network, self._scaling = network, model.manifest.calibration
        self._pooled = network.pool(batch)
        terms = network.terms(self._pooled)
        self.terms = terms.reshape(*terms.shape[:-1], len(batch), length)  # [M, K, rows, B, length]

    def worth(self, sums: Tensor) -> Floats:
        """The probability of each of S subsets: [M, K, rows, B, S] -> [M, B, S]."""
        members, *_, journeys, subsets = sums.shape
        logits = to_numpy(self._network.of_subsets(self._pooled, sums))
        return self._scaling(logits).reshape(members, journeys, subsets)


@lru_cache
def _subsets(length: int) -> tuple[Floats, Floats]:
    """Which touch is in which subset, and the subset's part in its value: [length, S] each."""
    inside = (np.arange(2**length) >> np.arange(length)[:, None]) & 1
    # The chance that exactly a given set of the others arrives first, by the size of that set.
    chance = np.array([1 / (length * math.comb(length - 1, others)) for others in range(length)])
    return inside.astype(np.float64), (2 * inside - 1) * chance[inside.sum(0) - inside]


def _order_count(length: int) -> int:
    return 2 * max(2, _SAMPLED_SUBSETS // (2 * length))


def _orders(members: int, length: int) -> np.ndarray:
    """[M, orders, length]. Each comes with its reverse, which cancels most of the noise."""
    shape = (members, _order_count(length) // 2, length)
    forward = fixed_uniform(shape, f"orders {length}").argsort()
    return np.concatenate([forward, forward[..., ::-1]], axis=1)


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


def incremental_shares(
    model: Model, table: JourneyTable, probabilities: Floats, marginal: bool = False
) -> Shares:
    values, at_touches = shapley(model, table, marginal), probabilities[:, table.owners]
    return Shares(values.mean(0) / at_touches.mean(0), np.divide(values, at_touches, out=values))
