"""Ensemble-SWAN as an estimator: each member's credit is one draw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from swanpath.attribution.shapley import incremental_shares, learned_shares
from swanpath.columnar.arrays import Floats, Ints
from swanpath.columnar.partition import Partition
from swanpath.columnar.table import JourneyTable
from swanpath.credit.estimator import Credited
from swanpath.model.ensemble import Model
from swanpath.schemas.reports import LearnedMethod


@dataclass(frozen=True)
class EnsembleEstimator:
    """Ensemble-SWAN as an estimator. Its credit is costly, so partitions cache it."""

    model_id: str
    model: Model
    method: LearnedMethod = "incremental"

    @property
    def draws(self) -> int:
        return self.model.manifest.config.members

    def credit(
        self, partition: Partition, rows: Ints, marginal: bool = False
    ) -> Iterator[Credited]:
        def score(table: JourneyTable) -> Floats:
            if marginal:
                chances = self.model.member_probabilities(table)
                shares = incremental_shares(self.model, table, chances, marginal)
            else:
                shares = learned_shares(self.model, table, self.method)
            return np.vstack([shares.ensemble, shares.members])

        if not len(rows := rows[partition.touched[rows]]):
            return
        name = f"{self.model_id} {'marginal' if marginal else self.method + ' won'}"
        shares = partition.scored(name, rows, score, by_touch=True)
        credit = _paired(partition, rows, shares).within_lookback(partition)
        if self.method == "attention" and partition.reach is not None:
            # Attention has no baseline to take the older touches' shares.
            _, firsts, owners = np.unique(credit.orders, return_index=True, return_inverse=True)
            sums = np.add.reduceat(credit.shares, firsts, axis=1)
            credit = replace(credit, shares=credit.shares / sums[:, owners].clip(1e-300))
        yield credit

    def open_credit(self, partition: Partition, rows: Ints, as_of: float) -> Iterator[Credited]:
        def score(table: JourneyTable) -> Floats:
            return learned_shares(self.model, table, self.method).ensemble[None]

        shares = partition.scored(f"{self.model_id} {self.method} open", rows, score, by_touch=True)
        yield _paired(partition, rows, shares)


def _paired(partition: Partition, rows: Ints, shares: Floats) -> Credited:
    return Credited(np.repeat(rows, partition.eligible[rows]), partition.touches_of(rows), shares)
