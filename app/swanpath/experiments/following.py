"""Trains networks in other processes, and predicts the held-out journeys as they learn."""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from swanpath.domain.training import TrainingConfig
from swanpath.learning.arrays import Floats
from swanpath.learning.calibration import Labels
from swanpath.learning.device import prepare_device
from swanpath.learning.fitting import train_member
from swanpath.learning.learner import Learner
from swanpath.learning.model import Weights, to_numpy
from swanpath.learning.snapshot import Snapshot
from swanpath.learning.table import JourneyTable

_MOST_POINTS = 20
_JOURNEYS_AT_ONCE = 2_048

_snapshot: Snapshot  # A process receives it once, and trains many networks on it.


@dataclass(frozen=True)
class Followed:
    arrays: dict[str, Floats]  # the weights; tensors would cross processes as open files
    probabilities: Floats  # [measured epochs, held-out journeys], on the balanced scale
    training_seconds: float
    dead: bool

    @property
    def weights(self) -> Weights:
        return {name: torch.from_numpy(values) for name, values in self.arrays.items()}


def held_out(snapshot: Snapshot) -> tuple[JourneyTable, Labels]:
    """As in the thesis, every label counts as final."""
    rows = np.flatnonzero(snapshot.held_out)
    table = snapshot.table.take(rows)
    return table, Labels(table.converted, snapshot.held_out[rows])


def measured_epochs(epochs: int) -> list[int]:
    """Evenly spaced, and the last is among them."""
    return sorted(range(epochs, 0, -int(np.ceil(epochs / _MOST_POINTS))))


def follow_all(
    snapshot: Snapshot, networks: Sequence[tuple[TrainingConfig, int]], processes: int
) -> Iterator[Followed]:
    """In the order given. A network is a config and its number in that model."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, _receive, (snapshot,)) as pool:
        yield from pool.map(_follow, *zip(*networks, strict=True))


def _receive(snapshot: Snapshot) -> None:
    global _snapshot
    _snapshot = snapshot


def _follow(config: TrainingConfig, number: int) -> Followed:
    device, encoded = prepare_device("cpu"), _snapshot.encoder.encode(held_out(_snapshot)[0])
    batches = [
        encoded.take(rows) for rows in torch.split(torch.arange(len(encoded)), _JOURNEYS_AT_ONCE)
    ]
    by_epoch: dict[int, Floats | None] = dict.fromkeys(measured_epochs(config.epochs))
    steps_began: list[float] = []
    spent = []

    def predict(epoch: int, learner: Learner) -> None:
        # From the epoch's first step, so that neither ADASYN nor predicting counts.
        spent.append(time.perf_counter() - steps_began[0])
        steps_began.clear()
        if epoch in by_epoch:
            logits = torch.cat([learner.network(batch)[0] for batch in batches])
            by_epoch[epoch] = to_numpy(logits.sigmoid())

    member = train_member(
        _snapshot,
        config,
        number,
        device,
        before_step=lambda: steps_began.append(time.perf_counter()),
        after_epoch=predict,
    )
    return Followed(
        {name: to_numpy(values) for name, values in member.weights.items()},
        np.array(list(by_epoch.values())),
        sum(spent),
        member.history.dead,
    )
