"""Removal effects on the Markov chain of all journeys, solved exactly."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.model.arrays import Floats, Ints
from swanpath.model.table import JourneyTable

_COLUMNS_AT_ONCE = 256


def removal_shares(table: JourneyTable, players: Ints, order: int, payoffs: Floats) -> Floats:
    """Each player's share of each payoff: [P, journeys] -> [P, players].

    A state is the last `order` players seen. Removing a player ends every walk that reaches it.
    With N the expected visits and x the expected payoff from each state, the payoff that passes
    through a set S of states is N[start, S] N[S, S]⁻¹ x[S], so one factorisation serves all.
    """
    states, player_of = _states(table, players, order)
    size, counts = len(player_of), table.counts[table.owners]
    visits, last = np.bincount(states, counts), table.ends - 1
    moving = np.delete(np.arange(len(states)), last)
    moves = (counts[moving] / visits[states[moving]], (states[moving], states[moving + 1]))
    chain = splu(sparse.eye_array(size, format="csc") - sparse.csc_array(moves, (size, size)))
    endings = np.array([np.bincount(states[last], payoff, size) for payoff in payoffs]) / visits
    expected = chain.solve(endings.T)

    effects = np.zeros((len(payoffs), int(players.max()) + 1))
    for player in np.unique(player_of):
        own = np.flatnonzero(player_of == player)
        pieces = np.array_split(own, len(own) // _COLUMNS_AT_ONCE + 1)
        units = (np.equal.outer(np.arange(size), piece).astype(np.float64) for piece in pieces)
        among = np.hstack([chain.solve(unit)[own] for unit in units])
        # The chain's expected visits from the start are the observed ones.
        effects[:, player] = visits[own] @ np.linalg.solve(among, expected[own])
    totals = effects.clip(0).sum(1, keepdims=True)
    return np.asarray(effects.clip(0) / np.where(totals > 0, totals, 1))


def _states(table: JourneyTable, players: Ints, order: int) -> tuple[Ints, Ints]:
    """The state that each touch enters, and each state's newest player."""
    places = np.arange(len(players)) - (table.ends - table.lengths)[table.owners]
    base, states = int(players.max()) + 2, np.zeros(len(players), dtype=np.int64)
    for back in range(order):
        earlier = np.where(places >= back, np.roll(players, back) + 1, 0)
        _, firsts, states = np.unique(
            states * base + earlier, return_index=True, return_inverse=True
        )
    if len(firsts) > limits.MARKOV_STATES:
        raise InvalidInput(
            f"a chain of order {order} has {len(firsts):,} states here, and at most "
            f"{limits.MARKOV_STATES:,} can be solved exactly; lower the order, group by something "
            "coarser, or use another method",
            field="order",
            code="too-many-states",
        )
    return states, players[firsts]
