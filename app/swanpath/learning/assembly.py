"""Turns trained networks into a calibrated model, and measures it on the held-out users."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from swanpath.domain.training import DELAY_LOSSES, STREAM_LOSSES, TrainingConfig
from swanpath.learning.arrays import Bools, Floats
from swanpath.learning.calibration import Calibration, Labels
from swanpath.learning.model import Manifest, Model, Networks, Weights
from swanpath.learning.recipes import RECIPES
from swanpath.learning.sampling import Sample, thin
from swanpath.learning.snapshot import Snapshot
from swanpath.learning.table import JourneyTable
from swanpath.learning.trainer import own_counts

# Rows of each class, for a new model and for an update, which has to be cheap. Past these, more
# rows cost time and hardly move the figures.
_CALIBRATION_ROWS = (15_000, 4_000)
_HELD_OUT_ROWS = (100_000, 4_000)
_CALIBRATION_PASSES = 32


@dataclass(frozen=True)
class HeldOut:
    """The held-out journeys, and the members' logits for them."""

    table: JourneyTable
    labels: Labels
    logits: Floats

    @property
    def has_both_classes(self) -> bool:
        return bool(self.table.converted.any() and not self.table.converted.all())


@dataclass(frozen=True)
class Unseen:
    """Training journeys to judge networks on, each network on those that it did not learn from."""

    table: JourneyTable
    labels: Labels
    usable: Bools  # [networks, rows]
    serves_odds: bool

    @classmethod
    def of(cls, snapshot: Snapshot, config: TrainingConfig) -> Self:
        lessons = snapshot.lessons
        rng, most = np.random.default_rng(config.seed), _CALIBRATION_ROWS[snapshot.is_update]
        sample = thin(lessons.table.converted, lessons.weights, most, rng)
        table = lessons.table.take(sample.rows)
        usable = np.array([_unseen(snapshot, config, n, sample) for n in range(config.networks)])
        # They believe what the loss believes, so that the loss is what makes the difference.
        labels = Labels(table.converted, sample.counts, stream=config.loss in STREAM_LOSSES)
        if config.loss in DELAY_LOSSES:
            labels = replace(labels, maturity=snapshot.maturity[sample.rows])
        return cls(table, labels, usable, config.loss == "fake-negative-calibration")

    def calibration(self, logits: Floats, usable: Bools) -> Calibration:
        return Calibration.fit(logits, usable, self.labels, self.serves_odds)


def assemble(
    snapshot: Snapshot, config: TrainingConfig, weights: Sequence[Weights], device: torch.device
) -> Model:
    """Calibrates on training users only."""
    networks, unseen = (
        Networks(config, snapshot.encoder, weights, device),
        Unseen.of(snapshot, config),
    )
    if config.loss == "delayed-feedback":
        maturity = networks.exponential_maturity(unseen.table, config.as_of or 0)
        unseen = replace(unseen, labels=replace(unseen.labels, maturity=maturity))
    of_dropout = None
    if config.has_dropout:
        passes = networks.dropout_logits(unseen.table, _CALIBRATION_PASSES)
        of_dropout = unseen.calibration(passes, np.broadcast_to(unseen.usable[-1], passes.shape))
    logits = networks.member_logits(unseen.table)
    manifest = Manifest(
        config=config,
        encoder=snapshot.encoder,
        calibration=unseen.calibration(logits, unseen.usable[: config.members]),
        dropout_calibration=of_dropout,
        delays=snapshot.curve,
    )
    return Model(manifest, networks)


def predict_held_out(snapshot: Snapshot, model: Model) -> HeldOut | None:
    if not snapshot.held_out.any():
        return None
    table, labels = snapshot.sample(snapshot.held_out, _HELD_OUT_ROWS[snapshot.is_update])
    return HeldOut(table, labels, model.networks.member_logits(table))


def _unseen(snapshot: Snapshot, config: TrainingConfig, number: int, sample: Sample) -> Bools:
    """The rows that can show how the network does on journeys that are new to it."""
    if RECIPES[config.preset].own_share == 1:
        # The thesis sets nothing aside, so there is nothing better than its own training data.
        return np.ones(len(sample.rows), dtype=np.bool_)
    table, training = snapshot.lessons.table, snapshot.lessons.counts[sample.rows]
    # A row of several journeys is nearly always shared. Choosing among those rows would favour
    # the large ones, and so the common class.
    shared = ~table.has_user[sample.rows] & (training > 1)
    return np.asarray(shared | (own_counts(snapshot, config, number)[sample.rows] == 0))
