"""Trains one network of a model.

The result depends on the snapshot, the settings and the network's number alone, so it does not
matter which process trains it, or after what.
"""

from collections.abc import Callable
from dataclasses import replace

import torch

from swanpath.domain.training import TrainingConfig
from swanpath.learning.layer_trainer import LayerTrainer
from swanpath.learning.model import DELAY_PREFIX, Weights
from swanpath.learning.oversampling import OversamplingTrainer
from swanpath.learning.snapshot import Snapshot
from swanpath.learning.trainer import AfterEpoch, Member, Trainer

# The ReLU of Eq. 7 dies in about two starts of five.
_MOST_STARTS = 12


def train_member(
    snapshot: Snapshot,
    config: TrainingConfig,
    number: int,
    device: torch.device,
    before_step: Callable[[], None] = lambda: None,
    start: Weights | None = None,
    after_epoch: AfterEpoch | None = None,
) -> Member:
    """The network after the last member is the one with dropout. `before_step` may raise.

    With weights to `start` from, it is an update.
    """

    def run(trainer_class: type[Trainer], data: Snapshot, start: Weights | None) -> Member:
        return _run(trainer_class(data, config, number, device, before_step), start, after_epoch)

    if not snapshot.encoder.interactions:
        return run(OversamplingTrainer if config.oversamples else Trainer, snapshot, start)
    # SWAN learns just as it would alone, so the layer cannot bend its effects.
    swan = run(Trainer, snapshot.without_layer, start and part_of(start, "swan"))
    layer = run(LayerTrainer, snapshot, start and part_of(start, "layer"))
    weights = {
        name if name.startswith(DELAY_PREFIX) else f"{part}.{name}": value
        for part, member in (("swan", swan), ("layer", layer))
        for name, value in member.weights.items()
    }
    return Member(weights, replace(layer.history, dead=swan.history.dead or layer.history.dead))


def part_of(weights: Weights, part: str) -> Weights:
    """Those of a model with interactions, as that part alone would read them."""
    return {name.removeprefix(f"{part}."): value for name, value in weights.items()}


def _run(trainer: Trainer, start: Weights | None, after_epoch: AfterEpoch | None) -> Member:
    if start is not None:
        return trainer.update(start)
    for _ in range(_MOST_STARTS - 1 if trainer.config.preset == "paper" else 0):
        member = trainer.run(after_epoch, may_give_up=True)
        if not member.history.dead:
            return member
    return trainer.run(after_epoch)
