"""Adds a dataset up, one partition at a time, into all that a report is made from."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from swanpath.attribution.crediting import rule_shares
from swanpath.columnar.arrays import Bools, Floats, Ints
from swanpath.columnar.hashing import hash_text, uniform
from swanpath.columnar.partition import Partition
from swanpath.columnar.scope import ReportData, day_of, scoped
from swanpath.columnar.slicing import Key, Slice, Slicer, earner_column, touch_column
from swanpath.credit import rules
from swanpath.credit.calibration import UNTESTED, Calibration
from swanpath.credit.estimator import Corrected, Credited
from swanpath.credit.markov import MarkovChain
from swanpath.mix.sharing import Sharing
from swanpath.reports.buyers import SelfReports, Timing
from swanpath.reports.paths import TopPaths
from swanpath.reports.totals import Correction, Credit, Mixed, ModelCoverage, Sums
from swanpath.schemas.reports import LEARNED, Amounts, LearnedMethod, Method, ReportQuery
from swanpath.tracking.alarms import alarms_of, warnings_for
from swanpath.tracking.daily import DayCounter
from swanpath.training.sampling import Sample, draw

if TYPE_CHECKING:
    from swanpath.attribution.scoring import Scorer

# Credit costs far more than a probability, so what is still expected is split by a sample.
_SAMPLED_JOURNEYS = 1_500
# A larger dataset gets a sample that new data hardly changes, so that its scores can be reused.
_REDRAWN_UP_TO = 200_000
# With more journeys, what is still expected is worked out from a share of the users.
_ALL_JUDGED_UP_TO = 1_000_000


def sum_up(
    data: ReportData, query: ReportQuery, scorer: "Scorer | None" = None, with_open: bool = True
) -> Sums:
    """Returns a report's sums. The query must name its time zone, and learned methods need the
    scorer. `with_open` adds what open journeys should still bring, which is slow."""
    with_open = with_open and not query.repeat_days
    data, query = scoped(data, query)
    slicer = replace(Slicer.of(query, data.partitions), left_out=data.left_out)
    adder = _Adder(data, slicer, scorer, with_open)
    for partition in data.partitions():
        adder.add(partition)
    return adder.finish()


class _ByKey:
    """Named sums whose last axis has a column for each key. Column 0 is the baseline."""

    def __init__(self) -> None:
        self.codes: dict[Key, int] = {}
        self._sums: dict[str, Floats] = {}

    def codes_of(self, keys: Iterable[Key]) -> Ints:
        codes = [self.codes.setdefault(key, len(self.codes) + 1) for key in keys]
        return np.array(codes, np.int64)

    def add(self, name: str, codes: Ints, amounts: Floats) -> None:
        """Adds the amounts to those columns. No code may come twice."""
        self.get(name, *amounts.shape[:-1])[..., codes] += amounts

    def get(self, name: str, *shape: int) -> Floats:
        size = len(self.codes) + 1
        sums = self._sums.setdefault(name, np.zeros((*shape, size)))
        if sums.shape[-1] < size:
            sums = self._sums[name] = np.pad(sums, [*[(0, 0)] * len(shape), (0, size)])
        return sums[..., :size]


class _Adder:
    def __init__(
        self, data: ReportData, slicer: Slicer, scorer: "Scorer | None", with_open: bool
    ) -> None:
        self._data, self._slicer, self._scorer = data, slicer, scorer
        self._query = query = slicer.query
        self._learned: list[LearnedMethod] = [m for m in LEARNED if m in query.method]
        self._by_key, self._chain = _ByKey(), MarkovChain(query.order)
        self._paths = TopPaths(query.top_paths)
        self._timing, self._self_reports = Timing(), SelfReports(data.order_rules)
        self._days = DayCounter(data.span, query.timezone or "UTC")
        self._channels: set[str] = set()
        self._first_time = data.span.first
        self._totals: defaultdict[str, float] = defaultdict(float)
        self._labels: dict[str, set[str]] = {"campaign": set(), "channel": set()}
        self._in_spend_table = {entry.channel for entry in data.spend}
        self._is_paid: defaultdict[str, bool] = defaultdict(bool)
        # Open journeys are judged as of the latest time in the data, if they can be at all.
        self._as_of = None
        has_delays = scorer and scorer.own and scorer.own.manifest.delays
        if with_open and has_delays and not np.isnan(data.span.last):
            self._as_of = data.span.last
        # Halved in steps, so that a growing dataset keeps its sample and the scores of that.
        self._judged = 0.5 ** (data.span.journeys // _ALL_JUDGED_UP_TO).bit_length()
        self._open: list[tuple[Ints, Floats, Floats]] = [
            (np.empty(0, np.int64), np.empty(0), np.empty(0))
        ]

    def add(self, partition: Partition) -> None:
        part = self._slicer(partition)
        codes = self._by_key.codes_of(part.keys)
        self._add_totals(partition, part.in_range)
        self._add_spend(partition, part, codes)
        self._days.add(partition)
        for summary in (self._paths, self._timing, self._self_reports):
            summary.add(partition, part.in_range)
        self._channels.update(touch_column(partition, "channel").labels or [])
        self._first_time = np.fmin.reduce(partition.touch_times, initial=self._first_time)
        if "markov" in self._query.method:
            self._add_walks(partition, part, codes)
        if self._scorer is not None:
            self._scorer.require_readable(partition)
        if len(partition.converters):
            self._add_credit(partition, part, codes)
        for method in self._learned:
            self._add_learned(partition, part, np.append(codes, 0), method)
        if self._scorer is not None and self._as_of is not None:
            rows, conversions = self._scorer.still_expected(partition, self._as_of, self._judged)
            inside = part.in_range[rows] & (conversions > 0)
            lots = uniform(partition.table.user_hashes[rows[inside]], hash_text("still expected"))
            self._open.append((partition.keys[rows[inside]], conversions[inside], lots))

    def finish(self) -> Sums:
        by_key, totals = self._by_key, self._totals
        if totals["credited"] and "markov" in self._query.method:
            shares = self._chain.removal_shares()
            whole = np.array([[totals["credited"]], [totals["credited value"]]])
            by_key.add("markov", np.arange(shares.shape[1]), shares * whole)
            # As if each conversion went to one row.
            squares = np.array([[totals["credited"]], [totals["credited squares"]]])
            by_key.add("markov squares", np.arange(shares.shape[1]), abs(shares) * squares)
        if self._as_of is not None:
            self._add_expected()
        table = self._slicer.table_spend(self._data.spend)
        by_key.add("table", by_key.codes_of(table), np.array([[*table.values()], [1] * len(table)]))
        in_range, cost, priced, unpriced, left_to_table = by_key.get("touches", 5)
        table_cost, in_table = by_key.get("table", 2)
        is_paid = priced + in_table > 0
        has_touches = in_range + priced + unpriced + left_to_table + by_key.get("credited") > 0
        is_credited = by_key.get("credited") + by_key.get("prompted") > 0
        listed = np.flatnonzero((in_range > 0) | is_credited | is_paid)
        every_key = list(by_key.codes)
        keys = [every_key[code - 1] for code in listed.tolist()]
        has_gaps = (unpriced > 0) | ((left_to_table > 0) & (in_table == 0))
        first, last = (day_of(one, self._query) for one in (self._first_time, self._data.span.last))
        days = (first, last) if first and last else None
        known = days if days and not self._data.span.undated else (date.min, date.max)
        outside = self._slicer.table_spend(
            one for one in self._data.spend if not known[0] <= one.date <= known[1]
        )
        dispersion = self._data.dispersion
        return Sums(
            unit=self._data.unit,
            is_series=self._data.is_series,
            keys=keys,
            credit={m: self._credit(m, np.append(listed, 0)) for m in self._query.method},
            reached=by_key.get("reached", 2)[:, listed],
            spend=np.where(is_paid, cost + table_cost, np.nan)[listed],
            spend_outside=np.array([outside.get(key, 0) for key in keys], np.float64),
            partly_priced=(is_paid & has_gaps)[listed].tolist(),
            has_touch_costs=bool(cost.any()),
            has_touches=has_touches[listed].tolist(),
            total_variances=(dispersion * totals["total"], dispersion * totals["total squares"]),
            has_losses=totals["losses"] > 0,
            self_reports=self._self_reports.finish(
                self._channels | self._in_spend_table, totals["total"]
            ),
            days_to_conversion=self._timing.days,
            touches_to_conversion=self._timing.touches,
            first_day=self._query.start or first,
            last_day=self._query.end or last,
            data_days=days,
            total=Amounts(conversions=totals["total"], value=totals["total value"]),
            unattributed=Amounts(conversions=totals["untouched"], value=totals["untouched value"]),
            stitched=totals["stitched"],
            matched=totals["matched"],
            has_links=totals["links"] > 0,
            has_non_buyers=totals["non-buyers"] > 0,
            unmatched_spend=sorted(self._in_spend_table.difference(self._is_paid)),
            unpaid_channels=sorted(name for name, is_so in self._is_paid.items() if not is_so),
            unvalued_conversions=totals["unvalued"],
            valued_others=totals["valued others"],
            mean_value=totals["ever value"] / totals["ever"] if totals["ever"] else 0,
            lacks_ages=totals["ageless"] > 0,
            coverage=self._coverage(keys),
            top_paths=self._paths.best(),
            tracking=self._tracking(),
        )

    def _tracking(self) -> list[str]:
        if self._data.is_series:
            return []
        outages = self._data.outages
        alarms = alarms_of(self._days.finish(self._data.spend), outages)
        return warnings_for(alarms, outages, self._query.start, self._query.end)

    def _add_totals(self, partition: Partition, in_range: Bools) -> None:
        table, totals, touched = partition.table, self._totals, partition.touched
        totals["links"] += len(partition.aliases)
        has_bought = np.bincount(partition.people, table.converted)[partition.people] > 0
        totals["non-buyers"] += int((partition.is_matched & ~has_bought).sum())
        for name, rows in (
            ("stitched", in_range & (partition.stitched > 0)),
            ("matched", in_range & partition.is_matched),
            ("ever", table.converted),
            ("total", in_range),
            ("credited", in_range & touched),
            ("untouched", in_range & ~touched),
            ("unvalued", in_range & np.isnan(partition.values)),
        ):
            totals[name] += float(partition.conversions[rows].sum())
            totals[f"{name} value"] += float(partition.revenue[rows].sum())
            squares = partition.revenue[rows] ** 2 / table.counts[rows]
            totals[f"{name} squares"] += float(squares.sum())
        totals["losses"] += int((partition.revenue[in_range] < 0).sum())
        stray = in_range & ~table.converted & (partition.values > 0)
        totals["valued others"] += float(table.counts[stray].sum())

    def _add_spend(self, partition: Partition, part: Slice, codes: Ints) -> None:
        """Adds the touches' costs, but not for the channels that the spend table names."""
        owners, channels = partition.table.owners, touch_column(partition, "channel")
        named = [label in self._in_spend_table for label in channels.labels or []]
        in_table = np.array(named, np.bool_)[channels.values]
        if self._in_spend_table:
            has_cost = np.bincount(channels.values, in_table | ~np.isnan(partition.costs)) > 0
            for code in np.unique(channels.values).tolist():
                self._is_paid[(channels.labels or [])[code]] |= bool(has_cost[code])
        own = part.billed & ~in_table
        priced = own & ~np.isnan(partition.costs)
        costs = np.where(priced, partition.costs * partition.table.counts[owners], 0)
        billed = (costs, priced, own & ~priced, part.billed & in_table)
        sums = [
            np.bincount(part.key_of, part.in_range[owners], len(codes)),
            *(np.bincount(part.billed_to, amounts, len(codes)) for amounts in billed),
        ]
        self._by_key.add("touches", codes, np.array(sums, np.float64))

    def _add_walks(self, partition: Partition, part: Slice, codes: Ints) -> None:
        rows = np.flatnonzero(part.in_range & partition.touched)
        if len(rows):
            payoffs = np.array([partition.conversions[rows], partition.revenue[rows]])
            table, touches = partition.take(rows), partition.touches_of(rows)
            players = codes[part.key_of[touches]]
            if partition.reach is not None:
                kept = np.flatnonzero(partition.reaches(rows[table.owners], touches))
                table, players = table.with_touches(kept), players[kept]
            if self._query.merge_repeats:
                kept = np.flatnonzero(rules.ends_a_run(table))
                table, players = table.with_touches(kept), players[kept]
            self._chain.add(table, players, payoffs)

    def _add_credit(self, partition: Partition, part: Slice, codes: Ints) -> None:
        """Adds each rule's credit. Converters outside the range weigh nothing."""
        rows, table, add = partition.converters, partition.converter_table, self._by_key.add
        touches = partition.touches_of(rows)
        key_of, reaches = part.key_of[touches], partition.reaches(rows[table.owners], touches)
        payoffs = np.array([partition.conversions[rows], partition.revenue[rows]])
        payoffs = payoffs * part.in_range[rows]

        def by_journey(shares: Floats) -> sparse.csr_array:
            return sparse.csr_array((shares, (table.owners, key_of)), (len(table), len(codes)))

        add("reached", codes, payoffs @ by_journey(1.0 * reaches).sign())
        self._totals["ageless"] += bool(np.isnan(table.ages()).any())
        for method in self._query.method:
            if method not in (*LEARNED, "markov"):
                shares = by_journey(rule_shares(partition, method, self._query, players=key_of))
                add(method, codes, payoffs @ shares)
                add(f"{method} squares", codes, (payoffs**2 / table.counts) @ shares.power(2))
        if self._scorer is None:
            return
        for name, labels in self._labels.items():
            if name in table.touch_columns:
                labels.update(table.touch_columns[name].used_labels())

    def _add_learned(
        self, partition: Partition, part: Slice, columns: Ints, method: LearnedMethod
    ) -> None:
        """Adds a learned method's credit. What an order's touches do not get is baseline."""
        assert self._scorer is not None
        add, curves, size = self._by_key.add, self._scorer.curves(method), len(columns)
        payoffs = np.array([partition.conversions, partition.revenue]) * part.in_range
        unearned = partition.table.converted & partition.touched
        sharing = self._scorer.sharing_for(method)
        for credit in self._scorer.credit(partition, method):
            rows, firsts, owners = np.unique(credit.orders, return_index=True, return_inverse=True)
            keys, own = part.keys_of(credit.orders, credit.touches), payoffs[:, rows]
            unearned[rows] = False
            # Rounded, so that shares which sum to 1 leave exactly nothing.
            rest = (1 - np.add.reduceat(credit.shares, firsts, axis=1)).round(13)
            by_order = sparse.csr_array((credit.shares[0], (owners, keys)), (len(rows), size - 1))
            whole = sparse.hstack([by_order, rest[:1].T], format="csr")
            add(method, columns, own @ whole)
            # A row of several journeys is that many converters.
            # From timelines, a share is the chance that the touch tipped the order: all or nothing.
            squares = whole.power(2) if credit.bounds is None else abs(whole)
            add(f"{method} squares", columns, (own**2 / partition.table.counts[rows]) @ squares)
            places, shape = (np.arange(len(keys)), keys), (len(keys), size - 1)
            summers = [sparse.csr_array((payoff[owners], places), shape) for payoff in own]
            members = [
                np.column_stack([credit.shares[1:] @ summer, rest[1:] @ payoff])
                for summer, payoff in zip(summers, own, strict=True)
            ]
            add(f"{method} members", columns, np.stack(members, axis=1))
            if credit.corrected is not None:
                self._add_correction(credit.corrected, columns, summers)
            if curves is None and sharing is None:
                continue
            if credit.bounds is not None:
                bounds = np.stack([credit.bounds @ summer for summer in summers], axis=1)
                add("bounds", columns, np.dstack([bounds, bounds.sum(-1)[::-1]]))
            for name, amounts in zip(("carried", "carried value"), own, strict=True):
                self._totals[name] += float(amounts[~partition.touched[rows]].sum())
            # A journey with no times gets its credit the other way, which no test has seen.
            orders = own[0, owners] * (credit.bounds is not None)
            if sharing is not None:
                orders = orders * self._add_sources(partition, part, credit, columns, sharing)
            if curves is not None:
                channels = curves.findings.places_of(
                    *(earner_column(partition, n).take(credit.touches) for n in ("channel", "kind"))
                )
                counts = np.zeros((len(curves.findings.channels) + 1, size))
                np.add.at(counts, (channels, keys), orders)
                add("by channel", columns, counts)
                add("credited", columns, counts.sum(0))
        # All their touches were too old to count.
        baseline, rest = columns[-1:], payoffs[:, unearned].sum(1, keepdims=True)
        add(method, baseline, rest)
        draws = self._scorer.estimator(method).draws
        add(f"{method} members", baseline, np.tile(rest, (draws, 1, 1)))

    def _add_sources(
        self, partition: Partition, part: Slice, credit: Credited, columns: Ints, sharing: Sharing
    ) -> Bools:
        """Adds each source's weight in each row. Returns which pairs' credit is the model's own."""
        assert credit.bounds is not None
        channels, names = earner_column(partition, "channel"), [s.name for s in sharing.sources]
        labels = channels.labels or []
        places = np.array([names.index(one) if one in names else -1 for one in labels])
        is_own = [sharing.source(one).is_left_to_the_model for one in labels]
        codes, keys = channels.values[credit.touches], part.keys_of(credit.orders, credit.touches)
        counts = (partition.table.counts * part.in_range)[credit.orders]
        amounts = counts * (np.abs(credit.shares[0]) + credit.bounds[1])
        # The last row takes a channel that the sharing does not know.
        weights = np.zeros((len(names) + 1, len(columns)))
        np.add.at(weights, (places[codes], keys), amounts)
        self._by_key.add("sources", columns, weights[:-1])
        prompted = amounts * (credit.touches >= len(partition.costs))
        self._by_key.add("prompted", columns, 1.0 * np.bincount(keys, prompted, len(columns)))
        return np.asarray(np.array(is_own, np.bool_)[codes])

    def _add_correction(
        self, corrected: Corrected, columns: Ints, summers: list[sparse.csr_array]
    ) -> None:
        assert self._scorer is not None
        assert self._scorer.calibration is not None
        add, keys, mass = self._by_key.add, columns[:-1], corrected.mass
        add("before", keys, np.array([corrected.before @ summer for summer in summers]))
        add("mass", keys, np.array([mass, mass * corrected.retained]) @ summers[0])
        tested = np.flatnonzero(corrected.cells != UNTESTED)
        shape = (len(self._scorer.calibration.cells), len(mass))
        by_cell = sparse.csr_array((mass[tested], (corrected.cells[tested], tested)), shape)
        add("mass by cell", keys, np.array([(by_cell @ summer).toarray() for summer in summers]))

    def _correction(self, calibration: Calibration, sums: Floats, columns: Ints) -> Correction:
        """Returns the experiments' correction. What the rows gain, the baseline loses."""
        get = self._by_key.get
        before, (mass, retained) = get("before", 2)[:, columns], get("mass", 2)[:, columns]
        before[:, -1] = sums.sum(1) - before.sum(1)
        by_cell = get("mass by cell", 2, len(calibration.cells))[..., columns]
        by_cell[..., -1] = by_cell.sum(-1)
        return Correction(
            before=before,
            variances=((calibration.errors.T @ by_cell) ** 2).sum(1),
            retained=np.divide(retained, mass, out=np.ones(len(mass)), where=mass > 0),
            settled=calibration.settled,
            tests=calibration.tests,
            yields=calibration.yields,
            warnings=calibration.warnings,
        )

    def _add_expected(self) -> None:
        assert self._scorer is not None
        assert self._as_of is not None
        keys, conversions, lots = map(np.concatenate, zip(*self._open, strict=True))
        order = np.argsort(keys)
        sample = whole = Sample(keys[order], conversions[order])
        if len(keys) > _SAMPLED_JOURNEYS:
            if self._data.span.journeys <= _REDRAWN_UP_TO:
                some = draw(whole, _SAMPLED_JOURNEYS, np.random.default_rng(0))
            else:
                shares = conversions * _SAMPLED_JOURNEYS / whole.total
                some = Sample(keys[lots < shares], shares[lots < shares].clip(1))
            order = np.argsort(some.rows)
            sample = Sample(some.rows[order], some.counts[order] * whole.total / some.total)
        self._totals["expected"] = whole.total
        for partition in self._data.partitions() if len(keys) else ():
            rows = np.flatnonzero(np.isin(partition.keys, sample.rows))
            if not len(rows):
                continue
            part, counts = self._slicer(partition), np.zeros(len(partition.keys))
            counts[rows] = sample.counts[np.searchsorted(sample.rows, partition.keys[rows])]
            for method in self._learned:
                for credit in self._scorer.open_credit(partition, rows, method, self._as_of):
                    keys = part.keys_of(credit.orders, credit.touches)
                    expected = credit.shares[0] * counts[credit.orders]
                    sums = np.bincount(keys, expected, len(part.keys))
                    codes = self._by_key.codes_of(part.keys)
                    self._by_key.add(f"{method} expected", codes, sums.astype(np.float64))

    def _credit(self, method: Method, columns: Ints) -> Credit:
        get = self._by_key.get
        sums, squares = (get(name, 2)[:, columns] for name in (method, f"{method} squares"))
        credit = Credit(sums=sums, squares=squares)
        if self._scorer is not None and (method == "incremental" or method == "attention"):
            members = self._scorer.estimator(method).draws
            curves, sharing = self._scorer.curves(method), self._scorer.sharing_for(method)
            if curves is not None or sharing is not None:
                credit.bounds = get("bounds", 2, 2)[..., columns]
                carried = (self._totals["carried"], self._totals["carried value"])
                credit.carried = Amounts(conversions=carried[0], value=carried[1])
            if curves is not None:
                credit.by_channel = get("by channel", len(curves.findings.channels) + 1)[:, columns]
            if sharing is not None:
                credit.mixed = Mixed(
                    is_visit_log=sharing.is_visit_log,
                    sources=sharing.sources,
                    weights=get("sources", len(sharing.sources))[:, columns],
                    warnings=sharing.warnings,
                )
            if method == "incremental" and (calibration := self._scorer.calibration):
                credit.correction = self._correction(calibration, credit.sums, columns)
            credit.members = get(f"{method} members", members, 2)[..., columns]
            if self._as_of is not None:
                credit.expected = get(f"{method} expected")[columns]
                credit.expected[-1] = round(self._totals["expected"] - credit.expected.sum(), 9)
        return credit

    def _coverage(self, keys: list[Key]) -> ModelCoverage | None:
        if self._scorer is None:
            return None
        known, own, curves = self._scorer.known_labels(), self._scorer.own, self._scorer.timelines
        return ModelCoverage(
            learned_keys=sorted(
                set(known.get(self._slicer.column, [])).intersection(key.name for key in keys)
            ),
            unknown_labels={
                name: sorted(self._labels[name].difference(labels))
                for name, labels in known.items()
                if name in self._labels
            },
            saw_one_length=bool(
                own and own.manifest.encoder.shortest == own.manifest.encoder.longest
            ),
            timelines=curves.findings if curves else None,
        )
