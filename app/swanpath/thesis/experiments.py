"""Runs the experiments in other processes, and keeps what the table and the figures need."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from sklearn.metrics import f1_score

from swanpath.attribution.attention import Attention, attend
from swanpath.columnar.arrays import Floats
from swanpath.columnar.table import JourneyTable
from swanpath.domain.errors import InvalidInput
from swanpath.domain.training import TrainingConfig, config_for
from swanpath.model.ensemble import Networks, Weights, prepare_device, to_numpy
from swanpath.model.scaling import Labels
from swanpath.schemas.models import Scores
from swanpath.training.learner import Learner
from swanpath.training.members import train_member
from swanpath.training.metrics import score
from swanpath.training.snapshot import Snapshot

_MOST_POINTS = 20
_JOURNEYS_AT_ONCE = 2_048

_snapshot: Snapshot  # A process receives it once, and trains many networks on it.

_DROPOUT_JOURNEYS = 2_000


@dataclass(frozen=True)
class TrainedNetwork:
    arrays: dict[str, Floats]  # the weights; tensors would cross processes as open files
    probabilities: Floats  # [measured epochs, held-out journeys], on the balanced scale
    training_seconds: float
    dead: bool

    @property
    def weights(self) -> Weights:
        return {name: torch.from_numpy(values) for name, values in self.arrays.items()}


def held_out(snapshot: Snapshot) -> tuple[JourneyTable, Labels]:
    """Returns the held-out journeys and labels. As in the thesis, every label counts as final."""
    rows = np.flatnonzero(snapshot.held_out)
    table = snapshot.table.take(rows)
    return table, Labels(table.converted, snapshot.held_out[rows])


def measured_epochs(epochs: int) -> list[int]:
    """Returns evenly spaced epochs, with the last among them."""
    return sorted(range(epochs, 0, -int(np.ceil(epochs / _MOST_POINTS))))


def _train_all(
    snapshot: Snapshot, networks: Sequence[tuple[TrainingConfig, int]], processes: int
) -> Iterator[TrainedNetwork]:
    """Yields the trained networks in order. Each is a config and its number in that model."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, _receive, (snapshot,)) as pool:
        yield from pool.map(_train, *zip(*networks, strict=True))


def _receive(snapshot: Snapshot) -> None:
    global _snapshot
    _snapshot = snapshot


def _train(config: TrainingConfig, number: int) -> TrainedNetwork:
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
    return TrainedNetwork(
        {name: to_numpy(values) for name, values in member.weights.items()},
        np.array(list(by_epoch.values())),
        sum(spent),
        member.history.dead,
    )


@dataclass(frozen=True)
class Curve:
    name: str
    epochs: list[int]
    scores: list[Scores]
    training_seconds: float


@dataclass(frozen=True)
class Ensembles:
    curves: list[Curve]  # of a quarter of the members, of half, and of all
    member_f1: Floats  # [members, measured epochs]
    probabilities: Floats  # [members, held-out journeys], after the last epoch
    dead_members: int


@dataclass(frozen=True)
class Results:
    """The results. Probabilities are on the balanced scale, where the threshold is 0.5."""

    labels: Labels
    swan: Curve
    arnn: Curve
    ensembles: Ensembles
    attention: Attention  # SWAN's, for one converter
    undersampled_passes: Floats  # [passes, the first held-out journeys]
    oversampled_passes: Floats


def run_experiments(
    snapshot: Snapshot, processes: int, on_network: Callable[[int], None] = lambda total: None
) -> Results:
    """Trains and measures all networks. The snapshot's config is the largest ensemble's."""
    config, (table, labels) = snapshot.config, held_out(snapshot)
    if table.converted.all() or not table.converted.any():
        raise InvalidInput(
            "The held-out users lack either conversions or other journeys. Use a larger file."
        )
    swan, arnn = config_for("swan", seed=config.seed), config_for("arnn", seed=config.seed)
    networks = [(arnn, 0), (swan, 0), (swan, 1), (config, config.members)]
    networks += [(config, number) for number in range(config.members)]

    def counted() -> Iterator[TrainedNetwork]:
        for one in _train_all(snapshot, networks, processes):
            on_network(len(networks))
            yield one

    trained = counted()
    of_arnn, of_swan, oversampled, undersampled = (next(trained) for _ in range(4))
    # Both dropout networks are SWANs, so each can stand beside that one member.
    with_oversampled, with_undersampled = (
        Networks(swan, snapshot.encoder, [of_swan.weights, one.weights], prepare_device("cpu"))
        for one in (oversampled, undersampled)
    )
    attention = attend(with_oversampled, _longest_converter(table, of_swan.probabilities[-1]))
    assert attention is not None
    some = table.take(np.argsort(table.user_hashes, kind="stable")[:_DROPOUT_JOURNEYS])
    return Results(
        labels,
        _curve("SWAN", swan, of_swan.probabilities, of_swan.training_seconds, labels),
        _curve("ARNN", arnn, of_arnn.probabilities, of_arnn.training_seconds, labels),
        _ensembles(config, trained, labels),
        attention,
        expit(with_undersampled.dropout_logits(some)),
        expit(with_oversampled.dropout_logits(some)),
    )


def _ensembles(
    config: TrainingConfig, members: Iterator[TrainedNetwork], labels: Labels
) -> Ensembles:
    """Returns the curves of three sizes. A smaller ensemble is the first members of the largest."""
    sizes = {config.members // 4, config.members // 2, config.members}
    total, seconds, dead = np.zeros(1), 0.0, 0
    curves, f1, last = [], [], []
    for size, member in enumerate(members, 1):
        total, seconds = total + member.probabilities, seconds + member.training_seconds
        dead += member.dead
        f1.append([_weighted_f1(one, labels) for one in member.probabilities])
        last.append(member.probabilities[-1].copy())
        if size in sizes:
            name = f"Ensemble-SWAN, N = {size}"
            curves.append(_curve(name, config, total / size, seconds, labels))
    return Ensembles(curves, np.array(f1), np.array(last), dead)


def _curve(
    name: str, config: TrainingConfig, by_epoch: Floats, seconds: float, labels: Labels
) -> Curve:
    scores = [score(one, one, labels) for one in by_epoch]
    return Curve(name, measured_epochs(config.epochs), scores, seconds)


def _weighted_f1(probabilities: Floats, labels: Labels) -> float:
    called = probabilities > 0.5
    return float(f1_score(labels.positive, called, average="weighted", sample_weight=labels.counts))


def _longest_converter(table: JourneyTable, probabilities: Floats) -> JourneyTable:
    """Returns the longest converter; of several, the one that the network is surest of."""
    return table.take(np.lexsort((probabilities, table.lengths, table.converted))[-1:])
