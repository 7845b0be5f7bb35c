"""Credit by row under each method, the top paths, and what is still to come."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from swanpath.attribution import rules
from swanpath.attribution.markov import removal_shares
from swanpath.attribution.shapley import Shares
from swanpath.domain.training import TrainingConfig
from swanpath.model.arrays import Bools, Floats, Ints
from swanpath.reports.segment import Segment
from swanpath.reports.slicing import Slice
from swanpath.schemas.reports import Method, Path, ReportQuery, RuleOptions


@dataclass(frozen=True)
class Credit:
    """[2, keys + 1]: conversions, then value. The last column is the baseline."""

    sums: Floats
    half_widths: Floats | None = None
    # [keys + 1]: the conversions that are still to come.
    expected: Floats | None = None


def rule_shares(segment: Segment, method: Method, query: RuleOptions, players: Ints) -> Floats:
    """For each eligible touch of the segment's converters."""
    rows, whole = segment.converters, segment.take(segment.converters)
    if method == "shapley":
        return rules.player_shapley(whole, players)
    expired = segment.expired[rows]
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

    def __init__(self, segment: Segment, part: Slice) -> None:
        self._segment, self._part, rows = segment, part, segment.converters
        self.table = segment.take(rows)
        self.key_of = part.key_of[segment.touches_of(rows)]
        self.payoffs = (
            np.array([segment.conversions[rows], segment.revenue[rows]]) * part.in_range[rows]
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
            rule_shares(self._segment, method, query, players=self.key_of)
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
        segment = self._segment
        rows = np.flatnonzero(self._part.in_range & (segment.eligible > 0))
        payoffs = np.array([segment.conversions[rows], segment.revenue[rows]])
        players = self._part.key_of[segment.touches_of(rows)]
        return removal_shares(segment.take(rows), players, order, payoffs)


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
    share = config.recipe.own_share
    from_model = by_member.var(0, ddof=1) * (share / (1 - share) if share < 1 else 1)
    return np.asarray(stdtrit(config.members - 1, 0.95) * np.sqrt(from_converters + from_model))


def top_paths(segment: Segment, in_range: Bools, most: int) -> list[Path]:
    rows = np.flatnonzero(in_range & (segment.eligible > 0))
    if not most or not len(rows):
        return []
    channels = segment.table.touch_columns["channel"]
    codes, ends = (
        channels.values[segment.touches_of(rows)].tolist(),
        segment.eligible[rows].cumsum(),
    )
    numbers: dict[tuple[int, ...], int] = {}
    path_of = [
        numbers.setdefault(tuple(codes[start:end]), len(numbers))
        for start, end in zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True)
    ]
    conversions, value, journeys = (
        np.bincount(path_of, amounts[rows])
        for amounts in (segment.conversions, segment.revenue, segment.table.counts)
    )
    labels = channels.labels or []
    converting = (
        (-conversions[number], [labels[code] for code in path], number)
        for path, number in numbers.items()
        if conversions[number] > 0
    )
    return [
        Path(
            path=path,
            conversions=conversions[number],
            value=value[number],
            journeys=journeys[number],
            conversion_rate=conversions[number] / journeys[number],
        )
        for _, path, number in heapq.nsmallest(most, converting)
    ]
