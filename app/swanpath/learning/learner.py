"""A network while it trains."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from swanpath.learning.adam import Adam
from swanpath.learning.model import Weights
from swanpath.nn.batch import Batch
from swanpath.nn.delay import DelayRate
from swanpath.nn.network import Network

_HURRY = 4.0

# From the logits and the log rates of delay to each journey's loss.
LossOf = Callable[[Tensor, Tensor | None], Tensor]
# From a network and its work on a batch to what is added to the mean loss.
Penalty = Callable[[Any, Any], Tensor]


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
        pooled = self.network.pool(batch)
        loss = total = loss_of(self.network.decide(pooled, mask)[0], self.log_rates(batch)).mean()
        if penalty is not None:
            total = loss + penalty(self.network, pooled)
        with self._hurrying():
            adam.minimise(total)
        return loss.detach()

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
        self._pairs = [
            (average, current.detach())
            for average, current in zip(self.learner.parameters(), source.parameters(), strict=True)
        ]
        self._rate, self._updates = rate, -skipped_steps

    def update(self) -> None:
        self._updates += 1
        for average, current in self._pairs:
            average.lerp_(current, max(self._rate, 1 / max(self._updates, 1)))
