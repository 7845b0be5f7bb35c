"""A network while it trains, and the loss that it minimises."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from swanpath.columnar.arrays import Bools, Floats, Ints
from swanpath.domain.journey import DAY
from swanpath.domain.training import Loss
from swanpath.model.ensemble import Weights
from swanpath.nn import losses
from swanpath.nn.batch import Batch
from swanpath.nn.delay import DelayRate
from swanpath.nn.network import Network
from swanpath.training.snapshot import Snapshot


class Learner(torch.nn.Module):
    """One network, with its rate of delay if the loss needs one."""

    def __init__(self, network: Network[Any], delay: DelayRate | None = None) -> None:
        super().__init__()
        self.network, self.delay = network, delay

    def log_rates(self, batch: Batch) -> Tensor | None:
        return None if self.delay is None else self.delay(batch)[0]

    def weights(self) -> dict[str, Tensor]:
        """Returns a copy of the weights, on the CPU."""
        return {
            name.removeprefix("network."): value.detach().to("cpu", copy=True)
            for name, value in self.named_parameters()
        }

    def take(self, weights: Weights) -> None:
        self.load_state_dict(
            {name: weights[name.removeprefix("network.")] for name in self.state_dict()}
        )


@dataclass(frozen=True)
class Objective:
    """A loss with its labels. Its arrays have a place for each row of the examples."""

    loss: Loss
    positive: Bools
    # The log of the rate at which a balanced batch keeps the negatives.
    log_r: float
    # How many times that rate a row's negatives are kept at, or would be.
    log_boosts: Floats
    maturity: Floats
    device: torch.device
    # Seconds, for delayed feedback.
    delays: Floats | None = None
    elapsed: Floats | None = None

    @classmethod
    def plain(cls, positive: Bools, log_r: float, device: torch.device) -> Self:
        size = len(positive)
        return cls("log", np.array(positive), log_r, np.zeros(size), np.ones(size), device)

    @classmethod
    def of(cls, snapshot: Snapshot, loss: Loss, log_r: float, device: torch.device) -> Self:
        table = snapshot.examples.table
        objective = replace(cls.plain(table.converted, log_r, device), loss=loss)
        if loss == "delayed-mixture":
            return replace(objective, maturity=snapshot.maturity)
        if loss == "delayed-feedback":
            return replace(objective, delays=table.delays, elapsed=snapshot.elapsed)
        return objective

    def __call__(
        self, rows: Ints, logits: Tensor, log_rate: Tensor | None, log_boost: Floats | None = None
    ) -> Tensor:
        """Returns the loss of each of those rows."""
        log_boost = self.log_boosts[rows] if log_boost is None else log_boost
        positive = self._tensor(self.positive[rows], torch.bool)
        logits, log_r = logits - self._tensor(log_boost), self._tensor(self.log_r + log_boost)
        match self.loss:
            case "delayed-mixture":
                return losses.censored(logits, positive, log_r, self._tensor(self.maturity[rows]))
            case "delayed-feedback":
                assert log_rate is not None
                delay, elapsed = self._days(self.delays, rows), self._days(self.elapsed, rows)
                return losses.delayed_feedback(logits, positive, log_r, log_rate, delay, elapsed)
            case "positive-unlabeled":
                return losses.positive_unlabeled(logits, positive, log_r)
            case "fake-negative-weighted":
                return losses.fake_negative_weighted(logits, positive, log_r)
            case "log" | "fake-negative-calibration":
                return losses.log_loss(logits, positive)

    def for_checking(
        self, rows: Ints, logits: Tensor, log_rate: Tensor | None, log_boost: Floats
    ) -> Tensor:
        """Returns the loss for early stopping. Two of the stream losses cannot rank networks: one
        has no floor, and the other's weights move with the network. The stream's own likelihood
        can."""
        if self.loss not in ("positive-unlabeled", "fake-negative-weighted"):
            return self(rows, logits, log_rate, log_boost)
        log_f = torch.nn.functional.logsigmoid(logits + self.log_r)
        positive = self._tensor(self.positive[rows], torch.bool)
        return losses.log_loss(log_f - self._tensor(self.log_r + log_boost), positive)

    def _days(self, seconds: Floats | None, rows: Ints) -> Tensor:
        assert seconds is not None
        return self._tensor(seconds[rows].clip(1) / DAY)

    def _tensor(self, values: np.ndarray[Any, Any], kind: torch.dtype = torch.float32) -> Tensor:
        return torch.from_numpy(values).to(self.device, kind)
