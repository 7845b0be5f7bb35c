"""Trains and updates models in this process, as the jobs do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from swanpath.columnar.table import JourneyTable
from swanpath.domain.journey import Journey
from swanpath.domain.training import TrainingConfig
from swanpath.model.ensemble import Model, Weights, prepare_device
from swanpath.training.assembly import assemble
from swanpath.training.members import train_member
from swanpath.training.snapshot import Snapshot, training_table
from swanpath.training.warm_start import inherited


@dataclass(frozen=True)
class Trained:
    model: Model
    weights: list[Weights]

    @classmethod
    def afresh(cls, table: JourneyTable, config: TrainingConfig) -> "Trained":
        """The table is what was known at the config's `as_of`."""
        return cls._fit(Snapshot.of(table, config), [None] * config.networks)

    def updated(self, table: JourneyTable, as_of: float) -> "Trained":
        old = self.model.manifest
        snapshot = Snapshot.of(table, replace(old.config, as_of=as_of))
        snapshot = snapshot.continuing(old.encoder, old.config.as_of)
        return self._fit(
            snapshot, [inherited(w, old.encoder, snapshot.encoder) for w in self.weights]
        )

    def predict(self, table: JourneyTable):
        return self.model.member_probabilities(table).mean(0)

    @classmethod
    def _fit(cls, snapshot: Snapshot, starts: Sequence[Weights | None]) -> "Trained":
        config, cpu = snapshot.config, prepare_device("cpu")
        weights = [
            train_member(snapshot, config, n, cpu, start=s).weights for n, s in enumerate(starts)
        ]
        return cls(assemble(snapshot, config, weights, cpu), weights)


def known_at(journeys: Sequence[Journey], as_of: float | None) -> JourneyTable:
    return training_table(journeys, TrainingConfig(as_of=as_of))
