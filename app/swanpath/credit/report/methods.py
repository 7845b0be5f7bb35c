"""Credit by row under each method, as conversions and as value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from swanpath.credit import rules
from swanpath.credit.learned import Shares
from swanpath.credit.markov import removal_shares
from swanpath.credit.report.intervals import half_widths
from swanpath.credit.report.ledger import Ledger
from swanpath.credit.report.query import Method, ReportQuery, RuleOptions
from swanpath.credit.report.slicing import Slice
from swanpath.domain.training import TrainingConfig
from swanpath.learning.arrays import Floats, Ints


@dataclass(frozen=True)
class Credit:
    """[2, keys + 1]: conversions, then value. The last column is the baseline."""

    sums: Floats
    half_widths: Floats | None = None
    # [keys + 1]: the conversions that are still to come.
    expected: Floats | None = None


def rule_shares(ledger: Ledger, method: Method, query: RuleOptions, players: Ints) -> Floats:
    """For each eligible touch of the ledger's converters."""
    rows, whole = ledger.converters, ledger.take(ledger.converters)
    if method == "shapley":
        return rules.player_shapley(whole, players)
    expired = ledger.expired[rows]
    recent = (np.arange(len(rows)), whole.lengths - expired, expired)
    table = whole.take(*recent)
    rule: dict[Method, Callable[[], Floats]] = {
        "first-touch": lambda: rules.first_touch(table),
        "last-touch": lambda: rules.last_touch(table),
        "last-non-direct": lambda: rules.last_non_direct(table, query.direct),
        "linear": lambda: rules.linear(table),
        "time-decay": lambda: rules.time_decay(table, query.half_life_days),
        "position": lambda: rules.position(table, query.first_weight, query.last_weight),
    }
    shares = np.zeros(len(whole.owners))
    shares[whole.touches_of(*recent)] = rule[method]()
    return shares


class Converters:
    """All of a dataset's converters. Those outside the slice weigh nothing."""

    def __init__(self, ledger: Ledger, part: Slice) -> None:
        self._ledger, self._part, rows = ledger, part, ledger.converters
        self.table = ledger.take(rows)
        self.key_of = part.key_of[ledger.touches_of(rows)]
        self.payoffs = (
            np.array([ledger.conversions[rows], ledger.revenue[rows]]) * part.in_range[rows]
        )

    def reached(self) -> Floats:
        """For each key, the conversions that had a touch of it."""
        return np.asarray(self.payoffs[0] @ self._by_journey(np.ones(len(self.key_of))).sign())

    def by_rule(self, method: Method, query: ReportQuery) -> Credit:
        sums = np.zeros((2, len(self._part.keys) + 1))
        if not self.payoffs.any():
            return Credit(sums)
        if method == "markov":
            shares = self._markov(query.order)
            sums[:, : shares.shape[1]] = shares * self.payoffs.sum(1, keepdims=True)
            return Credit(sums)
        sums[:, :-1] = self.payoffs @ self._by_journey(
            rule_shares(self._ledger, method, query, players=self.key_of)
        )
        return Credit(sums)

    def by_model(self, shares: Shares, config: TrainingConfig) -> Credit:
        whole = self._with_baseline(shares.ensemble)
        members = np.array([self.payoffs @ self._with_baseline(one) for one in shares.members])
        widths = [
            half_widths(
                sparse.diags_array(payoff) @ whole, members[:, kind], self.table.counts, config
            )
            for kind, payoff in enumerate(self.payoffs)
        ]
        return Credit(self.payoffs @ whole, np.array(widths))

    def _by_journey(self, shares: Floats) -> sparse.csr_array:
        """[journeys, keys]."""
        shape = (len(self.table), len(self._part.keys))
        return sparse.csr_array((shares, (self.table.owners, self.key_of)), shape)

    def _with_baseline(self, shares: Floats) -> sparse.csr_array:
        by_key = self._by_journey(shares)
        # Rounded, so that shares which sum to 1 leave exactly nothing.
        rest = sparse.csr_array((1 - by_key.sum(1)).round(13)[:, None])
        return sparse.hstack([by_key, rest], format="csr")

    def _markov(self, order: int) -> Floats:
        ledger = self._ledger
        rows = np.flatnonzero(self._part.in_range & (ledger.eligible > 0))
        payoffs = np.array([ledger.conversions[rows], ledger.revenue[rows]])
        players = self._part.key_of[ledger.touches_of(rows)]
        return removal_shares(ledger.take(rows), players, order, payoffs)
