"""Incremental credit: each touch's Shapley value of the calibrated probability.

A subset of a journey is the journey with the other touches taken out of the network's sums. The
touches that remain keep their ages and positions, so each is encoded only once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from swanpath.attribution.attention import attend
from swanpath.columnar.arrays import Floats, Ints, joined
from swanpath.columnar.hashing import fixed_uniform
from swanpath.columnar.table import JourneyTable
from swanpath.model.ensemble import Model, to_numpy
from swanpath.nn.batch import Batch
from swanpath.nn.compiled.lanes import LANES
from swanpath.nn.network import SummingNetwork
from swanpath.schemas.reports import LearnedMethod

EXACT_UP_TO = 7  # Touches. Longer journeys have more subsets than a sample takes.
_SAMPLED_SUBSETS = 128


def shapley(model: Model, table: JourneyTable, marginal: bool = False) -> Floats:
    """Returns Shapley values as [M, T]. In each member, a journey's sum to its probability less
    that of no touch. A `marginal` value is instead the loss from leaving out the one touch."""
    members = model.manifest.config.members
    values = np.empty((members, table.lengths.sum()))
    for length in np.unique(table.lengths[table.lengths > 0]).tolist():
        rows = np.flatnonzero(table.lengths == length)
        method = _exact if length <= EXACT_UP_TO else _sampled
        subsets = 2**length if method is _exact else _order_count(length) * (length + 1)
        if marginal:
            method, subsets = _left_out, length + 1
        some = table if len(rows) == len(table) else table.take(rows)
        cost = members * (subsets // (length + 1))
        if model.networks.stack is None:
            batches = model.networks.batches(some, cost)
        else:
            # It keeps only the logit of a subset.
            batches = model.networks.batches_for_stack(some, max(cost // 4, members, LANES))
        touches = table.touches_of(rows, table.lengths[rows])
        parts = (method(model, batch, length).reshape(members, -1) for batch in batches)
        values[:, touches] = joined(parts, len(touches))
    return values


def chances_of_subsets(model: Model, table: JourneyTable, inside: Floats) -> Floats:
    """Returns the probabilities of subsets of one journey: [length, S] -> [M, S]."""
    networks, cost = model.networks, max(model.manifest.config.members, LANES)
    batches = networks.batches if networks.stack is None else networks.batches_for_stack
    return _worth_of_subsets(model, next(iter(batches(table, cost))), inside)[:, 0]


def _exact(model: Model, batch: Batch, length: int) -> Floats:
    """Returns Shapley values over all subsets, as [M, B, length]."""
    inside, coefficients = _subsets(length)
    return _worth_of_subsets(model, batch, inside) @ coefficients.T


def _left_out(model: Model, batch: Batch, length: int) -> Floats:
    worth = _worth_of_subsets(model, batch, 1 - np.eye(length, length + 1, 1))
    return worth[..., :1] - worth[..., 1:]


def _sampled(model: Model, batch: Batch, length: int) -> Floats:
    """Returns Shapley values from a few orders of arrival, which differ between members."""
    orders = _orders(model.manifest.config.members, length)
    logits = (model.networks.stack or _Plain(model)).of_arrivals(batch, orders)
    worth = model.manifest.calibration(logits)
    gains = np.take_along_axis(np.diff(worth), orders.argsort()[:, None], axis=-1)
    return np.asarray(gains.mean(2))


def _worth_of_subsets(model: Model, batch: Batch, inside: Floats) -> Floats:
    """Returns each subset's probability: [length, S] -> [M, B, S]."""
    network = model.networks.stack or _Plain(model)
    return model.manifest.calibration(network.of_subsets(batch, inside))


class _Plain:
    """Logits of journeys of one length with touches left out, by PyTorch. See `Stack`."""

    def __init__(self, model: Model) -> None:
        network = model.networks.members
        assert isinstance(network, SummingNetwork)
        self._network = network

    def of_subsets(self, batch: Batch, inside: Floats) -> Floats:
        return self._logits(batch, lambda terms: terms @ torch.from_numpy(inside).to(terms))

    def of_arrivals(self, batch: Batch, orders: Ints) -> Floats:
        members, count, length = orders.shape

        def running(terms: Tensor) -> Tensor:
            index = torch.from_numpy(orders).to(terms.device).view(members, 1, 1, 1, -1)
            arrivals = terms.gather(-1, index.expand(*terms.shape[:-1], -1))
            sums = arrivals.view(*terms.shape[:-1], count, length).cumsum(-1)
            return pad(sums, (1, 0)).flatten(-2)

        return self._logits(batch, running).reshape(members, len(batch), count, length + 1)

    def _logits(self, batch: Batch, summed: Callable[[Tensor], Tensor]) -> Floats:
        """Returns logits. `summed` is [M, K, rows, B, length] -> [M, K, rows, B, S]."""
        pooled = self._network.pool(batch)
        terms = self._network.terms(pooled)
        sums = summed(terms.reshape(*terms.shape[:-1], len(batch), -1))
        return to_numpy(self._network.of_subsets(pooled, sums)).reshape(len(sums), len(batch), -1)


@lru_cache
def _subsets(length: int) -> tuple[Floats, Floats]:
    """Returns each touch's membership of each subset, and its Shapley weight: [length, S] each."""
    inside = (np.arange(2**length) >> np.arange(length)[:, None]) & 1
    # The chance that exactly a given set of the others arrives first, by the size of that set.
    chance = np.array([1 / (length * math.comb(length - 1, others)) for others in range(length)])
    return inside.astype(np.float64), (2 * inside - 1) * chance[inside.sum(0) - inside]


def _order_count(length: int) -> int:
    return 2 * max(2, _SAMPLED_SUBSETS // (2 * length))


def _orders(members: int, length: int) -> np.ndarray:
    """Returns orders of arrival as [M, orders, length], in antithetic pairs to cancel noise."""
    shape = (members, _order_count(length) // 2, length)
    forward = fixed_uniform(shape, f"orders {length}").argsort()
    return np.concatenate([forward, forward[..., ::-1]], axis=1)


@dataclass(frozen=True)
class Shares:
    """Each touch's share of its journey. What the touches do not get is the baseline."""

    ensemble: Floats  # [T]
    members: Floats  # [M, T]


def learned_shares(model: Model, table: JourneyTable, method: LearnedMethod) -> Shares:
    if not len(table):
        return Shares(np.empty(0), np.empty((model.manifest.config.members, 0)))
    if method == "attention":
        attention = attend(model.networks, table)
        assert attention is not None
        # In single precision, a journey's shares miss 1 by enough to show as a baseline.
        lengths, credit = table.lengths[table.lengths > 0], attention.credit.astype(np.float64)
        credit /= np.add.reduceat(credit, lengths.cumsum() - lengths, axis=1).repeat(lengths, 1)
        return Shares(credit.mean(0), credit)
    return incremental_shares(model, table, model.member_probabilities(table))


def incremental_shares(
    model: Model, table: JourneyTable, probabilities: Floats, marginal: bool = False
) -> Shares:
    values, at_touches = shapley(model, table, marginal), probabilities[:, table.owners]
    return Shares(values.mean(0) / at_touches.mean(0), np.divide(values, at_touches, out=values))
