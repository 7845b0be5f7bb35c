"""The familiar rules. Each gives every touch a share, and a journey's shares sum to 1."""

from collections.abc import Collection

import numpy as np

from swanpath.columnar.arrays import Bools, Floats, Ints, distinct
from swanpath.columnar.table import JourneyTable
from swanpath.domain.journey import DAY


def linear(table: JourneyTable) -> Floats:
    return _shares(table, np.ones(len(table.owners)))


def first_touch(table: JourneyTable) -> Floats:
    return _only(table, table.ends - table.lengths)


def last_touch(table: JourneyTable) -> Floats:
    return _only(table, table.ends - 1)


def last_non_direct(table: JourneyTable, direct: Collection[str]) -> Floats:
    """Credits the last touch that is not direct, or the last touch if all are direct."""
    channels, names = table.touch_columns["channel"], {name.casefold() for name in direct}
    is_direct = np.array([label.casefold() in names for label in channels.labels or []])
    others = np.flatnonzero(~is_direct[channels.values])
    chosen = np.full(len(table), -1)
    np.maximum.at(chosen, table.owners[others], others)
    return _only(table, np.where(chosen < 0, table.ends - 1, chosen))


def time_decay(table: JourneyTable, half_life_days: float) -> Floats:
    """Halves a touch's weight with each half-life of its age. With no times, shares are equal."""
    return _shares(table, 0.5 ** (np.nan_to_num(table.ages()) / (half_life_days * DAY)))


def position(table: JourneyTable, first: float, last: float) -> Floats:
    """Credits the first and the last touch by their weights, and the middle with the rest. With no
    middle, the ends share everything in their own proportion."""
    middles = table.lengths[table.owners] - 2
    weights = max(1 - first - last, 0) / middles.clip(min=1)
    weights[table.ends - table.lengths], weights[table.ends - 1] = first, last
    weights[(middles == -1) | ((middles == 0) & (first + last == 0))] = 1
    return _shares(table, weights)


def player_shapley(table: JourneyTable, players: Ints) -> Floats:
    """Returns shapley values in the game where a coalition is worth the conversions of the journeys
    that it covers alone. That comes to equal shares for a journey's distinct players."""
    pairs = table.owners * (int(players.max()) + 1) + players
    pair_of = distinct(pairs)[1]
    return _shares(table, 1 / np.bincount(pair_of)[pair_of])


def ends_a_run(table: JourneyTable) -> Bools:
    """Returns a mask of the touches that are the last of a run of one channel."""
    channels = table.touch_columns["channel"].values
    return np.append((np.diff(channels) != 0) | (np.diff(table.owners) != 0), True)


def _only(table: JourneyTable, touches: Ints) -> Floats:
    shares = np.zeros(len(table.owners))
    shares[touches] = 1
    return shares


def _shares(table: JourneyTable, weights: Floats) -> Floats:
    return np.asarray(weights / np.bincount(table.owners, weights)[table.owners])
