"""Removal effects on the Markov chain of all journeys, solved exactly."""

import numpy as np
import scipy
from scipy import sparse

from swanpath.columnar.arrays import Floats, Ints
from swanpath.columnar.table import JourneyTable
from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput


class MarkovChain:
    """The transitions of all journeys. A state is the last `order` players seen. Journeys are added
    a few thousand at a time."""

    def __init__(self, order: int) -> None:
        self._order = order
        self._states: dict[tuple[int, ...], int] = {}
        # From each addition: states, or pairs of states, and their sums.
        self._visits: list[tuple[Ints, Floats]] = []
        self._moves: list[tuple[Ints, Ints, Floats]] = []
        self._endings: list[tuple[Ints, Floats]] = []

    def add(self, table: JourneyTable, players: Ints, payoffs: Floats) -> None:
        """Adds journeys. `players` has one for each touch, and `payoffs` is [P, journeys]."""
        states, numbers = self._states_of(table, players)
        if len(self._states) > limits.MARKOV_STATES:
            return
        size, counts, last = len(numbers), table.counts[table.owners], table.ends - 1
        moving = np.delete(np.arange(len(states)), last)
        pairs = (states[moving], states[moving + 1])
        moves = sparse.csr_array((counts[moving], pairs), (size, size)).tocoo()
        self._visits.append((numbers, np.bincount(states, counts).astype(np.float64)))
        self._moves.append((numbers[moves.row], numbers[moves.col], moves.data))
        endings = np.array([np.bincount(states[last], one, size) for one in payoffs], np.float64)
        self._endings.append((numbers, endings))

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

    def _states_of(self, table: JourneyTable, players: Ints) -> tuple[Ints, Ints]:
        """Returns the state that each touch enters, numbered within this table, and those states'
        numbers in the chain."""
        places = np.arange(len(players)) - (table.ends - table.lengths)[table.owners]
        base, states = int(players.max()) + 2, np.zeros(len(players), dtype=np.int64)
        seen = [np.where(places >= back, np.roll(players, back), -1) for back in range(self._order)]
        for earlier in seen:
            _, firsts, states = np.unique(
                states * base + earlier + 1, return_index=True, return_inverse=True
            )
        named = zip(*(earlier[firsts].tolist() for earlier in seen), strict=True)
        return states, np.array([self._states.setdefault(one, len(self._states)) for one in named])
