"""The loop that trains one network on balanced batches (Algorithm 1)."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from swanpath.domain.journey import DAY
from swanpath.domain.training import Preset, TrainingConfig
from swanpath.model.arrays import Floats, Ints
from swanpath.model.ensemble import Weights, to_numpy
from swanpath.model.hashing import hash_text
from swanpath.nn.baselines import Logistic
from swanpath.nn.batch import Batch
from swanpath.nn.interactions import JourneyLayer
from swanpath.nn.network import Network
from swanpath.nn.swan import TunedSwan
from swanpath.training import sampling
from swanpath.training.learner import Learner, LossOf, MovingAverage, Objective, Penalty
from swanpath.training.optimisers import (
    Adam,
    epoch_size,
    harm_penalty,
    optimiser,
    update_steps,
)
from swanpath.training.snapshot import Snapshot

_LEAST_PROGRESS = 1e-4
# A ReLU that dies mostly does so at once.
_EPOCHS_AT_RISK = 5
# Journeys: about what stays in a CPU's cache.
_CHECKED_AT_ONCE = 1_024

# Takes the epoch's number, from 1, and the network as it then stands.
AfterEpoch = Callable[[int, Learner], None]


@dataclass
class History:
    """One loss for each epoch, on the balanced scale. See also `LayerTrainer`."""

    training_loss: list[float] = field(default_factory=list)
    check_loss: list[float] = field(default_factory=list)
    kept_epoch: int = 0
    dead: bool = False


@dataclass(frozen=True)
class Member:
    weights: dict[str, Tensor]
    history: History


def own_counts(snapshot: Snapshot, config: TrainingConfig, number: int) -> Floats:
    """How much of each row of the examples a network may learn from."""
    share, examples = config.recipe.own_share, snapshot.examples
    if share == 1:
        return examples.counts
    return sampling.member_counts(examples.table, examples.counts, share, _seed(config, number))


class Trainer:
    def __init__(
        self,
        snapshot: Snapshot,
        config: TrainingConfig,
        number: int,
        device: torch.device,
        before_step: Callable[[], None],
    ) -> None:
        self.snapshot, self.config, self.device = snapshot, config, device
        self.before_step = before_step
        self.number = number
        self.rng = np.random.default_rng(_seed(config, number))

        self.table, emphasis = snapshot.examples.table, snapshot.examples.emphasis
        own = own_counts(snapshot, config, number)
        self.others = (snapshot.examples.counts - own) * emphasis
        self.own = own * emphasis
        self.classes = positives, negatives = sampling.by_class(self.table.converted, self.own)
        # See `Objective`.
        self.log_boosts = np.zeros(len(self.table))
        self.objective = Objective(
            snapshot, config, math.log(positives.total / negatives.total), device
        )
        self.smaller_class = min(self.classes, key=lambda part: part.total)
        self.per_class = epoch_size(config.recipe, self.smaller_class)
        if not self.recipe.redraws_undersample:
            first, second = (sampling.draw(c, self.per_class, self.rng) for c in self.classes)
            self.classes = (first, second)

    @property
    def recipe(self) -> Preset:
        return self.config.recipe

    def run(self, after_epoch: AfterEpoch | None = None, may_give_up: bool = False) -> Member:
        most = int(self.per_class * self.recipe.check_share)
        check = sampling.thin(self.table.converted, self.others, most, self.rng)
        check_batch, learner = self._encode(check.rows), self._new_learner()
        adam = self._optimiser(learner)
        average = MovingAverage(learner, self.recipe.averaging)
        history, lowest, kept = History(), math.inf, average.learner

        for epoch in range(1, self.config.epochs + 1):
            batch = self._epoch(learner, adam, average, history)
            if after_epoch is not None:
                after_epoch(epoch, average.learner)
            if may_give_up and epoch <= _EPOCHS_AT_RISK and _is_dead(kept, batch):
                break
            if self.recipe.patience is None:
                history.kept_epoch = epoch
                continue
            history.check_loss.append(self._check_loss(average.learner, check, check_batch))
            if history.check_loss[-1] < lowest - _LEAST_PROGRESS:
                lowest, history.kept_epoch = history.check_loss[-1], epoch
                kept = copy.deepcopy(average.learner)
            elif epoch - history.kept_epoch >= self.recipe.patience:
                break
        return self._finished(kept, batch, history)

    def update(self, start: Weights) -> Member:
        # The member keeps its users, but must not repeat the draws of its earlier updates.
        self.rng = np.random.default_rng(
            [_seed(self.config, self.number), hash_text(str(self.config.as_of))]
        )
        learner, history = self._new_learner(), History(kept_epoch=1)
        learner.take(start)
        learner.hurried_tokens = self.snapshot.new_tokens
        adam = self._optimiser(learner)
        steps = update_steps(self.snapshot.new_conversions)
        self.per_class = steps * self.recipe.batch_size // 2
        # The first steps are still on their way from the old weights, and would hold it back.
        average = MovingAverage(learner, self.recipe.averaging, skipped_steps=steps // 2)
        batch = self._epoch(learner, adam, average, history)
        return self._finished(average.learner, batch, history)

    def batches(self) -> Iterator[tuple[Batch, LossOf]]:
        """One epoch. Each batch is half positives, then half negatives."""
        rows = np.concatenate(
            [sampling.shuffled(part, self.per_class, self.rng) for part in self.classes]
        )
        steps = math.ceil(2 * self.per_class / self.recipe.batch_size)
        each = [halves.ravel() for halves in np.array_split(rows.reshape(2, -1), steps, axis=1)]
        encoded = self._encode(np.concatenate(each))
        for own, batch in zip(each, encoded.cut([0, *accumulate(map(len, each))]), strict=True):
            yield batch, partial(self.objective, own, self.log_boosts[own])

    def _optimiser(self, learner: Learner) -> Adam:
        encoder, kind = self.snapshot.encoder, self.config.kind
        return optimiser(
            encoder,
            learner.network,
            self.smaller_class,
            learner.delay,
            kind,
            not self.snapshot.is_update,
        )

    def _penalty(self) -> Penalty | None:
        cost = harm_penalty(self.smaller_class, self.snapshot.exposure_gap)
        if not (cost and self.recipe.has_priors):
            return None
        return lambda _, effects: cost * (-effects()).relu().mean()

    def _new_network(self, seed: int) -> Network[Any]:
        return self.snapshot.encoder.new_network(seed=seed, kind=self.config.kind)

    def _new_learner(self) -> Learner:
        encoder, seed, delay = self.snapshot.encoder, int(self.rng.integers(2**63)), None
        if self.config.loss == "delayed-feedback":
            mean_days = np.nanmean(self.table.delays.clip(1)) / DAY
            delay = encoder.new_delay_rate(seed=seed, start=-math.log(mean_days))
        return Learner(self._new_network(seed), delay).to(self.device)

    def _epoch(
        self, learner: Learner, adam: Adam, average: MovingAverage, history: History
    ) -> Batch:
        """Returns the last batch."""
        losses, penalty = [], self._penalty()
        for batch, loss_of in self.batches():
            self.before_step()
            losses.append(learner.step(adam, batch, loss_of, self._mask(learner, batch), penalty))
            average.update()
        history.training_loss.append(float(torch.stack(losses).mean()))
        return batch

    def _finished(self, learner: Learner, batch: Batch, history: History) -> Member:
        history.dead = _is_dead(learner, batch)
        if isinstance(learner.network, TunedSwan | Logistic | JourneyLayer):
            self._fill_unlearned_tokens(learner.network, batch)
        return Member(learner.weights(), history)

    def _encode(self, rows: Ints) -> Batch:
        return self.snapshot.encoder.encode(self.table.take(rows)).to(self.device, torch.float32)

    def _mask(self, learner: Learner, batch: Batch) -> Tensor | None:
        if self.number < self.config.members:
            return None
        kept = self.rng.random((*learner.network.context_shape, len(batch))) >= self.config.dropout
        return torch.tensor(kept / (1 - self.config.dropout), dtype=torch.float32).to(self.device)

    def _check_loss(self, learner: Learner, check: sampling.Sample, batch: Batch) -> float:
        losses, positive = (
            self._check_losses(learner, check, batch),
            self.table.converted[check.rows],
        )
        return float(
            np.mean([np.average(losses, weights=check.counts * c) for c in (positive, ~positive)])
        )

    def _check_losses(
        self, learner: Learner, check: sampling.Sample, batch: Batch, log_boost: float = 0
    ) -> Floats:
        cuts = [*range(0, len(batch), _CHECKED_AT_ONCE), len(batch)]
        logits = torch.cat([learner.read(piece)[0] for piece in batch.cut(cuts)])
        log_rates = learner.log_rates(batch)
        log_boosts = np.full(len(batch), log_boost)
        return to_numpy(self.objective.for_checking(check.rows, log_boosts, logits, log_rates))

    def _fill_unlearned_tokens(
        self, network: TunedSwan | Logistic | JourneyLayer, batch: Batch
    ) -> None:
        """Left at zero, a category that training never saw would get a confident "no effect".

        Each member treats it as a different known one instead, so that their spread shows how
        little is known. The lone dropout network takes the average.
        """
        encoder, is_member = self.snapshot.encoder, self.number < self.config.members
        for fields, embedding, inputs in (
            (encoder.touch, network.touch_embedding, batch.touches),
            (encoder.context, network.context_embedding, batch.context),
        ):
            for (first, category), seen in zip(fields.token_ranges(), inputs.tokens, strict=True):
                stand_ins = seen[[int(self.rng.integers(len(seen)))]] if is_member else seen
                vector = embedding.table[..., stand_ins].mean(-1)
                for token in category.unlearned_tokens:
                    embedding.table[..., first + token] = vector


def _is_dead(learner: Learner, batch: Batch) -> bool:
    logits = learner.network(batch)
    return not bool(logits.max() > logits.min())


def _seed(config: TrainingConfig, number: int) -> int:
    return hash_text(f"member {config.seed} {number}")
