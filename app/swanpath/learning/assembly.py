"""Turns trained networks into a calibrated model, and measures it on the held-out users."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from swanpath.domain.training import TrainingConfig
from swanpath.learning.arrays import Bools, Floats
from swanpath.learning.calibration import Calibration
from swanpath.learning.fitting import own_counts
from swanpath.learning.model import Manifest, Model, Networks, Weights
from swanpath.learning.recipes import RECIPES
from swanpath.learning.sampling import Sample, thin
from swanpath.learning.snapshot import Snapshot
from swanpath.learning.table import JourneyTable

# Rows of each class. Past these, more rows cost time and hardly move the figures.
_CALIBRATION_ROWS = 15_000
_HELD_OUT_ROWS = 100_000
_CALIBRATION_PASSES = 32


@dataclass(frozen=True)
class HeldOut:
    """The held-out journeys, and the members' logits for them."""

    table: JourneyTable
    counts: Floats
    logits: Floats

    @property
    def has_both_classes(self) -> bool:
        return bool(self.table.converted.any() and not self.table.converted.all())


def assemble(
    snapshot: Snapshot, config: TrainingConfig, weights: Sequence[Weights], device: torch.device
) -> Model:
    """Calibrate on training users only, each network on those that it did not learn from."""
    networks = Networks(config, snapshot.encoder, weights, device)
    rng = np.random.default_rng(config.seed)
    sample = thin(snapshot.table.converted, snapshot.training, _CALIBRATION_ROWS, rng)
    table = snapshot.table.take(sample.rows)
    unseen = np.array([_unseen(snapshot, config, n, sample) for n in range(config.networks)])

    members = networks.member_logits(table)
    passes = networks.dropout_logits(table, _CALIBRATION_PASSES)
    by_dropout = np.broadcast_to(unseen[-1], passes.shape)
    manifest = Manifest(
        config=config,
        encoder=snapshot.encoder,
        calibration=Calibration.fit(members, unseen[:-1], table.converted, sample.counts),
        dropout_calibration=Calibration.fit(passes, by_dropout, table.converted, sample.counts),
    )
    return Model(manifest, networks)


def predict_held_out(snapshot: Snapshot, model: Model) -> HeldOut | None:
    if not snapshot.held_out.any():
        return None
    # The same rows for every model, whatever its seed.
    rng = np.random.default_rng(0)
    sample = thin(snapshot.table.converted, snapshot.held_out, _HELD_OUT_ROWS, rng)
    table = snapshot.table.take(sample.rows)
    return HeldOut(table, sample.counts, model.networks.member_logits(table))


def _unseen(snapshot: Snapshot, config: TrainingConfig, number: int, sample: Sample) -> Bools:
    """The rows that can show how the network does on journeys that are new to it."""
    if RECIPES[config.preset].own_share == 1:
        # The thesis sets nothing aside, so there is nothing better than its own training data.
        return np.ones(len(sample.rows), dtype=np.bool_)
    table, training = snapshot.table, snapshot.training[sample.rows]
    # A row of several journeys is nearly always shared. Choosing among those rows would favour
    # the large ones, and so the common class.
    shared = ~table.has_user[sample.rows] & (training > 1)
    return np.asarray(shared | (own_counts(snapshot, config, number)[sample.rows] == 0))
