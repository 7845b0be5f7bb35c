"""A network while it trains, and the loss that it minimises."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.model.arrays import Floats, Ints
from swanpath.model.ensemble import Weights
from swanpath.nn import losses
from swanpath.nn.batch import Batch
from swanpath.nn.delay import DelayRate
from swanpath.nn.network import Network
from swanpath.nn.swan import TunedSwan
from swanpath.training.optimisers import Adam
from swanpath.training.snapshot import Snapshot
from swanpath.training.swan_pass import logits_and_effects

_HURRY = 4.0

# From the logits and the log rates of delay to each journey's loss.
LossOf = Callable[[Tensor, Tensor | None], Tensor]
# Roughly what each touch of a batch adds to the logit, worked out if it is asked for.
Effects = Callable[[], Tensor]
# From a network and its effects to what is added to the mean loss.
Penalty = Callable[[Any, Effects], Tensor]


class Learner(torch.nn.Module):
    """One network, with its rate of delay if the loss needs one."""

    def __init__(self, network: Network[Any], delay: DelayRate | None = None) -> None:
        super().__init__()
        self.network, self.delay = network, delay
        self.hurried_tokens: list[int] = []

    def step(
        self,
        adam: Adam,
        batch: Batch,
        loss_of: LossOf,
        mask: Tensor | None = None,
        penalty: Penalty | None = None,
    ) -> Tensor:
        """Returns the mean loss."""
        logits, effects = self.read(batch, mask)
        loss = total = loss_of(logits, self.log_rates(batch)).mean()
        if penalty is not None:
            total = loss + penalty(self.network, effects)
        with self._hurrying():
            adam.minimise(total)
        return loss.detach()

    def read(self, batch: Batch, mask: Tensor | None = None) -> tuple[Tensor, Effects]:
        """The logits, [B], of journeys that each have a touch."""
        network: Any = self.network
        if isinstance(network, TunedSwan) and batch.lengths.is_cpu:
            logits, effects = logits_and_effects(network, batch, mask)
            return logits, lambda: effects
        pooled = network.pool(batch)
        return network.decide(pooled, mask)[0], lambda: network.effects(pooled)

    def log_rates(self, batch: Batch) -> Tensor | None:
        return None if self.delay is None else self.delay(batch)[0]

    def weights(self) -> dict[str, Tensor]:
        return {
            name.removeprefix("network."): value.cpu() for name, value in self.state_dict().items()
        }

    def take(self, weights: Weights) -> None:
        self.load_state_dict(
            {name: weights[name.removeprefix("network.")] for name in self.state_dict()}
        )

    @contextmanager
    def _hurrying(self) -> Iterator[None]:
        """Lengthens a step for those tokens. An update is too short for a new one to arrive."""
        if not self.hurried_tokens:
            yield
            return
        table = self.network.get_parameter("touch_embedding.table").data
        before = table[..., self.hurried_tokens]
        yield
        table[..., self.hurried_tokens] = before.lerp(table[..., self.hurried_tokens], _HURRY)


class MovingAverage:
    """Smooths out the noise of small batches at a high learning rate."""

    def __init__(self, source: Learner, rate: float, skipped_steps: int = 0) -> None:
        self.learner = copy.deepcopy(source).requires_grad_(False)
        self._averages: list[Tensor] = list(self.learner.parameters())
        self._current = [one.detach() for one in source.parameters()]
        self._rate, self._updates = rate, -skipped_steps

    def update(self) -> None:
        self._updates += 1
        rate = max(self._rate, 1 / max(self._updates, 1))
        torch._foreach_lerp_(self._averages, self._current, rate)


class Objective:
    def __init__(
        self, snapshot: Snapshot, config: TrainingConfig, log_r: float, device: torch.device
    ) -> None:
        """`log_r` is the log of the rate at which a balanced batch keeps the negatives."""
        self._snapshot, self._loss, self.log_r, self._device = snapshot, config.loss, log_r, device
        self._table = snapshot.examples.table

    def __call__(
        self, rows: Ints, log_boost: Floats, logits: Tensor, log_rate: Tensor | None
    ) -> Tensor:
        """The loss of each of those rows of the examples.

        A row's boost is how many times that rate its negatives were kept at, or would have been.
        """
        positive = self._tensor(self._table.converted[rows], torch.bool)
        logits, log_r = logits - self._tensor(log_boost), self._tensor(self.log_r + log_boost)
        match self._loss:
            case "delayed-mixture":
                return losses.censored(
                    logits, positive, log_r, self._tensor(self._snapshot.maturity[rows])
                )
            case "delayed-feedback":
                assert log_rate is not None
                delay, elapsed = (
                    self._days(self._table.delays, rows),
                    self._days(self._snapshot.elapsed, rows),
                )
                return losses.delayed_feedback(logits, positive, log_r, log_rate, delay, elapsed)
            case "positive-unlabeled":
                return losses.positive_unlabeled(logits, positive, log_r)
            case "fake-negative-weighted":
                return losses.fake_negative_weighted(logits, positive, log_r)
            case "log" | "fake-negative-calibration":
                return losses.log_loss(logits, positive)

    def for_checking(
        self, rows: Ints, log_boost: Floats, logits: Tensor, log_rate: Tensor | None
    ) -> Tensor:
        """Two of the stream losses cannot rank networks: one has no floor, and the other's weights
        move with the network. The stream's own likelihood can."""
        if self._loss not in ("positive-unlabeled", "fake-negative-weighted"):
            return self(rows, log_boost, logits, log_rate)
        log_f = torch.nn.functional.logsigmoid(logits + self.log_r)
        return losses.log_loss(
            log_f - self._tensor(self.log_r + log_boost),
            self._tensor(self._table.converted[rows], torch.bool),
        )

    def _days(self, seconds: Floats, rows: Ints) -> Tensor:
        return self._tensor(seconds[rows].clip(1) / DAY)

    def _tensor(self, values: np.ndarray[Any, Any], kind: torch.dtype = torch.float32) -> Tensor:
        return torch.from_numpy(values).to(self._device, kind)
