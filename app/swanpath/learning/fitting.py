"""Trains one network of an ensemble (Algorithm 1).

The result depends on the snapshot, the settings and the network's number alone, so it does not
matter which process trains it, or after what.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from swanpath.domain.training import TrainingConfig
from swanpath.learning import sampling
from swanpath.learning.arrays import Floats, Ints
from swanpath.learning.hashing import hash_text
from swanpath.learning.recipes import RECIPES, epoch_size, harm, harm_penalty, optimiser
from swanpath.learning.snapshot import Snapshot
from swanpath.nn.batch import Batch
from swanpath.nn.swan import NEURONS, Swan, TunedSwan

_MOST_STARTS = 3
_LEAST_PROGRESS = 1e-4


@dataclass
class History:
    """Losses are on the balanced scale, one for each epoch."""

    training_loss: list[float] = field(default_factory=list)
    check_loss: list[float] = field(default_factory=list)
    kept_epoch: int = 0
    dead: bool = False


@dataclass(frozen=True)
class Member:
    weights: dict[str, Tensor]
    history: History


def train_member(
    snapshot: Snapshot,
    config: TrainingConfig,
    number: int,
    device: torch.device,
    before_step: Callable[[], None] = lambda: None,
) -> Member:
    """The network after the last member is the one with dropout. `before_step` may raise."""
    trainer = Trainer(snapshot, config, number, device, before_step)
    for _ in range(_MOST_STARTS):
        member = trainer.run()
        # The ReLU of Eq. 7 can die, and a new start usually revives it.
        if not member.history.dead:
            break
    return member


def own_counts(snapshot: Snapshot, config: TrainingConfig, number: int) -> Floats:
    """How much of each row a network may learn from."""
    share = RECIPES[config.preset].own_share
    if share == 1:
        return snapshot.training
    return sampling.member_counts(snapshot.table, snapshot.training, share, _seed(config, number))


def take_step(
    network: Swan,
    adam: torch.optim.Optimizer,
    batch: Batch,
    mask: Tensor | None = None,
    penalty: float = 0,
) -> Tensor:
    """One update on a batch whose first half converted. Returns the loss."""
    pooled = network.pool(batch)
    logits = network.decide(pooled, mask)[0]
    labels = torch.arange(len(batch), device=logits.device) < len(batch) // 2
    loss = binary_cross_entropy_with_logits(logits, labels.to(logits.dtype))
    adam.zero_grad()
    torch.autograd.backward(loss + penalty * harm(network, pooled) if penalty else loss)
    adam.step()
    return loss.detach()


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
        self.recipe = RECIPES[config.preset]
        self.has_dropout = number == config.members
        self.rng = np.random.default_rng(_seed(config, number))

        converted, own = snapshot.table.converted, own_counts(snapshot, config, number)
        self.classes = sampling.by_class(converted, own)
        self.smaller_class = min(self.classes, key=lambda part: part.total)
        self.per_class = epoch_size(config.preset, self.smaller_class)
        if not self.recipe.redraws_undersample:
            first, second = (sampling.draw(c, self.per_class, self.rng) for c in self.classes)
            self.classes = (first, second)

        # Small enough that checking costs a fraction of an epoch.
        self.check = sampling.thin(
            converted, snapshot.training - own, self.per_class // 2, self.rng
        )
        self.check_batch = self._encode(self.check.rows)

    def run(self) -> Member:
        seed = int(self.rng.integers(2**63))
        network = self.snapshot.encoder.new_network(seed=seed).to(self.device)
        adam = optimiser(self.snapshot.encoder, network, self.smaller_class)
        penalty = harm_penalty(self.config.preset, self.smaller_class, self.snapshot.exposure_gap)
        average = _MovingAverage(network, self.recipe.averaging)
        history, lowest, kept = History(), math.inf, average.network

        for epoch in range(1, self.config.epochs + 1):
            losses = []
            for batch in self._epoch():
                self.before_step()
                losses.append(take_step(network, adam, batch, self._mask(network, batch), penalty))
                average.update()
            history.training_loss.append(float(torch.stack(losses).mean()))
            if self.recipe.patience is None:
                history.kept_epoch = epoch
                continue
            history.check_loss.append(self._check_loss(average.network))
            if history.check_loss[-1] < lowest - _LEAST_PROGRESS:
                lowest, history.kept_epoch = history.check_loss[-1], epoch
                kept = copy.deepcopy(average.network)
            elif epoch - history.kept_epoch >= self.recipe.patience:
                break

        logits = kept(batch)
        history.dead = not bool(logits.max() > logits.min())
        if isinstance(kept, TunedSwan):
            self._fill_unlearned_tokens(kept, batch)
        return Member({name: value.cpu() for name, value in kept.state_dict().items()}, history)

    def _epoch(self) -> Iterator[Batch]:
        """Batches that are each half converters, then half others."""
        rows = [sampling.shuffled(part, self.per_class, self.rng) for part in self.classes]
        encoded = self._encode(np.concatenate(rows))
        steps = math.ceil(2 * self.per_class / self.recipe.batch_size)
        for half in torch.arange(self.per_class, device=self.device).tensor_split(steps):
            yield encoded.take(torch.cat([half, half + self.per_class]))

    def _encode(self, rows: Ints) -> Batch:
        batch = self.snapshot.encoder.encode(self.snapshot.table.take(rows))
        return batch.to(self.device, torch.float32)

    def _mask(self, network: Swan, batch: Batch) -> Tensor | None:
        if not self.has_dropout:
            return None
        kept = self.rng.random((NEURONS, network.width, len(batch))) >= self.config.dropout
        return torch.tensor(kept / (1 - self.config.dropout), dtype=torch.float32).to(self.device)

    def _check_loss(self, network: Swan) -> float:
        logits = network(self.check_batch)[0].cpu().numpy()
        converted = self.snapshot.table.converted[self.check.rows]
        losses = np.logaddexp(0, np.where(converted, -logits, logits))
        by_class = [
            np.average(losses, weights=self.check.counts * c) for c in (converted, ~converted)
        ]
        return float(np.mean(by_class))

    def _fill_unlearned_tokens(self, network: TunedSwan, batch: Batch) -> None:
        """Left at zero, a category that training never saw would get a confident "no effect".

        Each member treats it as a different known one instead, so that their spread shows how
        little is known. The lone dropout network takes the average.
        """
        encoder = self.snapshot.encoder
        for fields, embedding, inputs in (
            (encoder.touch, network.touch_embedding, batch.touches),
            (encoder.context, network.context_embedding, batch.context),
        ):
            for (first, category), seen in zip(fields.token_ranges(), inputs.tokens, strict=True):
                stand_ins = seen if self.has_dropout else seen[[int(self.rng.integers(len(seen)))]]
                vector = embedding.table[..., stand_ins].mean(-1)
                for token in category.unlearned_tokens:
                    embedding.table[..., first + token] = vector


class _MovingAverage:
    """Smooths out the noise of small batches at a high learning rate."""

    def __init__(self, source: Swan, rate: float) -> None:
        self.network = copy.deepcopy(source).requires_grad_(False)
        self._pairs = [
            (average, current.detach())
            for average, current in zip(self.network.parameters(), source.parameters(), strict=True)
        ]
        self._rate, self._updates = rate, 0

    def update(self) -> None:
        self._updates += 1
        for average, current in self._pairs:
            average.lerp_(current, max(self._rate, 1 / self._updates))


def _seed(config: TrainingConfig, number: int) -> int:
    return hash_text(f"member {config.seed} {number}")
