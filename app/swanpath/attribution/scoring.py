"""What a report asks of a model. Each answer is kept with its partition, and so worked out once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

import numpy as np

from swanpath.attribution.shapley import incremental_shares, learned_shares
from swanpath.columnar.arrays import Floats, Ints
from swanpath.columnar.hashing import hash_text, uniform
from swanpath.columnar.partition import Ad, Partition
from swanpath.columnar.table import JourneyTable
from swanpath.credit.calibration import Calibration, cells_of
from swanpath.credit.estimator import Credited
from swanpath.domain.errors import Conflict
from swanpath.domain.training import no_networks
from swanpath.mix.model import DRAWS, Mix
from swanpath.mix.sharing import Sharing
from swanpath.model.delays import still_to_come
from swanpath.model.encoder import unreadable_input
from swanpath.model.ensemble import Model
from swanpath.schemas.reports import LEARNED, Estimator, LearnedMethod, Method
from swanpath.timelines.credit import timeline_shares
from swanpath.timelines.curves import TimelineCurves

_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Scorer:
    model_id: str
    # None if it is a mix model alone.
    own: Model | None
    # Whether it failed a check that leaves it no credit to speak of.
    has_failed: bool = False
    calibration: Calibration | None = None
    mix: Mix | None = None
    # Given if some channels' incremental credit is not the networks' or the timelines'.
    sharing: Sharing | None = None

    @property
    def model(self) -> Model:
        if self.own is None:
            raise no_networks(self.model_id)
        return self.own

    @property
    def ads(self) -> list[Ad]:
        return self.sharing.ads if self.sharing else []

    def estimator_of_exposures(self, in_visit_log: bool) -> Estimator | None:
        """Visitors must never be compared with other visitors."""
        if self.curves("incremental") is not None:
            return "timelines"
        return None if in_visit_log or self.own is None else "journeys"

    def with_sharing(self, sharing: Sharing | None) -> "Scorer":
        """The networks' failures do not touch the credit of a log of visits."""
        has_failed = self.has_failed and not (sharing and sharing.is_visit_log)
        return replace(self, sharing=sharing, has_failed=has_failed)

    def with_calibration(self, calibration: Calibration | None) -> "Scorer":
        return replace(self, calibration=calibration)

    def sharing_for(self, method: Method) -> Sharing | None:
        return self.sharing if method == "incremental" else None

    def names(self, methods: list[Method], marginal: bool = False) -> list[str]:
        """Of the scores that a report by those methods uses."""
        kinds = [f"{m} {whose}" for m in methods if m in LEARNED for whose in ("won", "open")]
        return [self._name(kind) for kind in ("probability", *kinds, *["marginal"] * marginal)]

    def require_readable(self, partition: Partition) -> None:
        if self.own and (change := unreadable_input(self.own.manifest.encoder, partition.table)):
            raise Conflict(f"Since {self.model_id} was trained, {change}.", code="feature-changed")

    def known_labels(self) -> dict[str, list[str]]:
        """For each category of a touch, those that the model saw often enough to learn."""
        fields = self.own.manifest.encoder.touch.categories if self.own else []
        return {field.name: field.labels for field in fields}

    def curves(self, method: Method) -> TimelineCurves | None:
        return self.own.curves if self.own and method == "incremental" else None

    def draws(self, method: Method) -> int:
        return DRAWS if self.sharing_for(method) else self._own_draws(method)

    def _own_draws(self, method: Method) -> int:
        curves = self.curves(method)
        return self.model.manifest.config.members if curves is None else len(curves)

    def credit(self, partition: Partition, method: LearnedMethod) -> Iterator[Credited]:
        """Of the converters. Orders and touches are given by their places in the partition."""
        return self._calibrated(partition, method, self.own_credit(partition, method))

    def open_credit(
        self, partition: Partition, rows: Ints, method: LearnedMethod, as_of: float
    ) -> Iterator[Credited]:
        """The mean shares, should those journeys yet convert."""
        credits = self._open_credit(partition, rows, method, as_of)
        if sharing := self.sharing_for(method):
            credits = sharing.credit(partition, rows, credits if sharing.has_exposures else ())
        return self._calibrated(partition, method, credits)

    def _calibrated(
        self, partition: Partition, method: LearnedMethod, credits: Iterator[Credited]
    ) -> Iterator[Credited]:
        calibration = self.calibration
        if calibration is None or method != "incremental":
            return credits
        cells, zone = calibration.cells, ZoneInfo(calibration.timezone)
        credits = (calibration.apply(one, cells_of(cells, partition, one, zone)) for one in credits)
        if self.sharing is None:
            return credits
        moves = self.sharing.moves(calibration)
        return (_moved(one, len(partition.costs), moves) for one in credits)

    def own_credit(
        self, partition: Partition, method: LearnedMethod, marginal: bool = False
    ) -> Iterator[Credited]:
        """Uncalibrated. `marginal` shares are what an order would lose without each one touch."""
        if (sharing := self.sharing_for(method)) is None:
            return self.logged_credit(partition, method, marginal)
        own = self.logged_credit(partition, method, marginal) if sharing.has_exposures else ()
        return sharing.credit(partition, np.flatnonzero(partition.table.converted), own, marginal)

    def logged_credit(
        self, partition: Partition, method: LearnedMethod = "incremental", marginal: bool = False
    ) -> Iterator[Credited]:
        """By the timelines or the networks alone, as if every touch were an exposure."""
        credits = self._unlimited_credit(partition, method, marginal)
        return credits if partition.reach is None else _within_reach(partition, method, credits)

    def _unlimited_credit(
        self, partition: Partition, method: LearnedMethod, marginal: bool
    ) -> Iterator[Credited]:
        rows = partition.converters
        if (curves := self.curves(method)) is not None:
            is_timed = ~np.isnan(partition.table.last_touch_times) | (partition.stitched > 0)
            timed = np.flatnonzero(partition.table.converted & is_timed)
            yield from _by_timelines(curves, partition, timed, partition.moments[timed], marginal)
            rows = rows[~is_timed[rows]]

        def score(table: JourneyTable) -> Floats:
            if marginal:
                chances = self.model.member_probabilities(table)
                shares = incremental_shares(self.model, table, chances, marginal)
            else:
                shares = learned_shares(self.model, table, method)
            return np.vstack([shares.ensemble, shares.members])

        if len(rows):
            name = self._name("marginal" if marginal else f"{method} won")
            shares = partition.scored(name, rows, score, by_touch=True)
            each = np.resize(np.arange(1, len(shares)), self._own_draws(method))
            orders = np.repeat(rows, partition.eligible[rows])
            yield Credited(orders, partition.touches_of(rows), shares[[0, *each]])

    def _open_credit(
        self, partition: Partition, rows: Ints, method: LearnedMethod, as_of: float
    ) -> Iterator[Credited]:
        if (curves := self.curves(method)) is not None:
            moments = (partition.moments[rows] + curves.findings.usual_gap).clip(as_of)
            yield from _by_timelines(curves, partition, rows, moments)
            return

        def score(table: JourneyTable) -> Floats:
            return learned_shares(self.model, table, method).ensemble[None]

        shares = partition.scored(self._name(f"{method} open"), rows, score, by_touch=True)
        yield Credited(
            np.repeat(rows, partition.eligible[rows]), partition.touches_of(rows), shares
        )

    def still_expected(
        self, partition: Partition, as_of: float, share: float = 1
    ) -> tuple[Ints, Floats]:
        """The rows of open journeys, and how many conversions each should yet make. Those of a
        `share` of the users stand for all."""
        is_judged = uniform(partition.table.user_hashes, hash_text("judged")) < share
        rows = np.flatnonzero(~partition.table.converted & ~np.isnan(partition.moments) & is_judged)
        maturity = self.model.maturity(partition.take(rows), as_of) if len(rows) else None
        if maturity is None or not (is_young := maturity < 1 - _NEGLIGIBLE).any():
            return rows[:0], np.empty(0)

        def score(table: JourneyTable) -> Floats:
            return np.asarray(self.model.member_probabilities(table).mean(0, keepdims=True))

        rows = rows[is_young]
        (chances,) = partition.scored(self._name("probability"), rows, score, by_touch=False)
        return rows, still_to_come(chances, maturity[is_young]) * partition.table.counts[
            rows
        ] / share

    def _name(self, kind: str) -> str:
        return f"{self.model_id} {kind}"


def _moved(credit: Credited, logged: int, moves: Floats) -> Credited:
    """With each draw of each ad's shares so multiplied. The first `logged` touches are no ads."""
    ads = np.flatnonzero(credit.touches >= logged)
    shares, factors = credit.shares.copy(), moves[credit.touches[ads] - logged].T
    shares[0, ads] += (shares[1:, ads] * (factors - 1)).mean(0)
    shares[1:, ads] *= factors
    return replace(credit, shares=shares)


def _within_reach(
    partition: Partition, method: LearnedMethod, credits: Iterator[Credited]
) -> Iterator[Credited]:
    """What older touches earned goes to the baseline. Attention has none, and is shared anew."""
    for credit in credits:
        kept = credit.only(partition.reaches(credit.orders, credit.touches))
        if not len(kept.orders):
            continue
        if method == "attention":
            _, firsts, owners = np.unique(kept.orders, return_index=True, return_inverse=True)
            sums = np.add.reduceat(kept.shares, firsts, axis=1)
            kept = replace(kept, shares=kept.shares / sums[:, owners].clip(1e-300))
        yield kept


def _by_timelines(
    curves: TimelineCurves,
    partition: Partition,
    rows: Ints,
    moments: Floats,
    marginal: bool = False,
) -> Iterator[Credited]:
    """It is too cheap to be worth keeping."""
    ordered_at = np.where(partition.table.converted, partition.moments, np.nan)
    return timeline_shares(
        curves, partition.table, partition.people, ordered_at, rows, moments, marginal
    )
