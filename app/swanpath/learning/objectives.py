"""Gives each loss what it needs to know about the examples."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.learning.arrays import Floats, Ints
from swanpath.learning.snapshot import Snapshot
from swanpath.nn import losses


class Objective:
    def __init__(
        self, snapshot: Snapshot, config: TrainingConfig, log_r: float, device: torch.device
    ) -> None:
        """`log_r` is the log of the rate at which a balanced batch keeps the negatives."""
        self._snapshot, self._loss, self.log_r, self._device = snapshot, config.loss, log_r, device
        self._table = snapshot.lessons.table

    def __call__(
        self, rows: Ints, log_boost: Floats, logits: Tensor, log_rate: Tensor | None
    ) -> Tensor:
        """The loss of each of those rows of the lessons.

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
