"""Trains one network of a model.

The result depends on the snapshot, the settings and the network's number alone, so it does not
matter which process trains it, or after what.
"""

from collections.abc import Callable

import torch

from swanpath.domain.training import TrainingConfig
from swanpath.learning.model import Weights
from swanpath.learning.oversampling import OversamplingTrainer
from swanpath.learning.snapshot import Snapshot
from swanpath.learning.trainer import AfterEpoch, Member, Trainer

_MOST_STARTS = 3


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
    trainer_class = OversamplingTrainer if config.oversamples else Trainer
    trainer = trainer_class(snapshot, config, number, device, before_step)
    if start is not None:
        return trainer.update(start)
    for _ in range(_MOST_STARTS):
        member = trainer.run(after_epoch)
        # The ReLU of Eq. 7 can die, and a new start usually revives it.
        if not member.history.dead:
            break
    return member
