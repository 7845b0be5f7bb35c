"""Removal effects on the Markov chain of all journeys, solved exactly."""

from typing import Self

import numpy as np
import scipy
from scipy import sparse

from swanpath.columnar.arrays import Floats, Ints, distinct
from swanpath.columnar.passes import Array, Packed
from swanpath.columnar.table import JourneyTable
from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput


class Walks(Packed):
    """The transitions of some journeys. A state is the last `order` players seen."""

    states: Array  # [order, states]: the latest player first, and -1 before a journey's start
    visits: Array
    endings: Array  # [P, states]: the payoffs of the journeys that end there
    moves: Array  # [2, moves]: from which state, and to which
    counts: Array  # [moves]

    @classmethod
    def of(cls, table: JourneyTable, players: Ints, payoffs: Floats, order: int) -> Self:
        """Counts journeys. `players` has one for each touch, and `payoffs` is [P, journeys]."""
        entered, states = _states_of(table, players, order)
        size, counts, last = states.shape[1], table.counts[table.owners], table.ends - 1
        # A journey's last touch makes no move.
        moving = counts.copy()
        moving[last] = 0
        pairs, pair_of = distinct(entered[:-1] * size + entered[1:])
        sums = np.bincount(pair_of, moving[:-1])
        return cls(
            states=states,
            visits=np.bincount(entered, counts),
            endings=np.array([np.bincount(entered[last], one, size) for one in payoffs]),
            moves=np.array(np.divmod(pairs[sums > 0], size), np.int32),
            counts=sums[sums > 0],
        )


def _states_of(table: JourneyTable, players: Ints, order: int) -> tuple[Ints, Ints]:
    """Returns the number of the state that each touch enters, and the states."""
    used, entered = distinct(players)
    states, base, earlier = used[None], int(used[-1]) + 2, players
    for _ in range(1, order):
        earlier = np.roll(earlier, 1)
        earlier[table.ends - table.lengths] = -1
        used, entered = distinct(entered * base + earlier + 1)
        states = np.vstack([states[:, used // base], used % base - 1])
    return entered, states


class MarkovChain:
    """The transitions of all journeys, merged from those of each partition."""

    def __init__(self, order: int) -> None:
        self._order = order
        self._states: dict[tuple[int, ...], int] = {}
        # From each merge: states, or pairs of states, and their sums.
        self._visits: list[tuple[Ints, Floats]] = []
        self._moves: list[tuple[Ints, Ints, Floats]] = []
        self._endings: list[tuple[Ints, Floats]] = []

    def merge(self, walks: Walks, players: Ints) -> None:
        """Adds the walks. `players` has the chain's number for each of their players."""
        named = zip(*np.append(players, -1)[walks.states].tolist(), strict=True)
        known = self._states
        numbers = np.array([known.setdefault(one, len(known)) for one in named], np.int32)
        if len(known) <= limits.MARKOV_STATES:
            self._visits.append((numbers, walks.visits))
            self._moves.append((numbers[walks.moves[0]], numbers[walks.moves[1]], walks.counts))
            self._endings.append((numbers, walks.endings))

    def removal_shares(self) -> Floats:
        """Returns each player's share of each payoff: [P, players].

        Removing a player ends every walk that reaches it. With N the expected visits and x the
        expected payoff from each state, the payoff that passes through a set S of states is
        N[start, S] N[S, S]⁻¹ x[S], so one inverse serves all.
        """
        if (size := len(self._states)) > limits.MARKOV_STATES:
            raise InvalidInput(
                f"a chain of order {self._order} has {size:,} states here, and at most "
                f"{limits.MARKOV_STATES:,} can be solved exactly; lower the order, group by "
                "something coarser, or use another method",
                field="order",
                code="too-many-states",
            )
        visits = np.bincount(*map(np.concatenate, zip(*self._visits, strict=True)))
        starts, ends, counts = map(np.concatenate, zip(*self._moves, strict=True))
        moves = sparse.csc_array((counts / visits[starts], (starts, ends)), (size, size))
        # Sparse factors fill in once many players follow one another, and are then far slower.
        chain = (sparse.eye_array(size) - moves).toarray(order="F")
        chain = scipy.linalg.inv(chain, overwrite_a=True, check_finite=False)
        states, payoffs = map(np.hstack, zip(*self._endings, strict=True))
        endings = np.array([np.bincount(states, payoff, size) for payoff in payoffs]) / visits
        expected = chain @ endings.T

        player_of = np.array([state[0] for state in self._states])
        effects = np.zeros((len(payoffs), int(player_of.max()) + 1))
        for player in np.unique(player_of):
            own = np.flatnonzero(player_of == player)
            among = chain[np.ix_(own, own)]
            # The chain's expected visits from the start are the observed ones.
            effects[:, player] = visits[own] @ np.linalg.solve(among, expected[own])
        totals = effects.clip(0).sum(1, keepdims=True)
        return np.asarray(effects.clip(0) / np.where(totals > 0, totals, 1))
