"""Journeys packed end to end, with no padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor


@dataclass(frozen=True)
class InputSizes:
    tokens: int  # different tokens, over all categorical inputs
    numbers: int
    categories: int = 0  # categorical inputs


@dataclass(frozen=True)
class Inputs:
    """What is known about n touches, or about n people."""

    tokens: Tensor  # [categorical inputs, n]: columns of one embedding table
    numbers: Tensor  # [numeric inputs, n]

    @classmethod
    def none(cls, n: int) -> "Inputs":
        return cls(torch.zeros(0, n, dtype=torch.int64), torch.zeros(0, n))

    def take(self, index: Tensor) -> "Inputs":
        return Inputs(self.tokens.index_select(1, index), self.numbers.index_select(1, index))

    def view(self, some: slice) -> "Inputs":
        return Inputs(self.tokens[:, some], self.numbers[:, some])

    def to(self, device: torch.device, dtype: torch.dtype) -> "Inputs":
        return Inputs(self.tokens.to(device), self.numbers.to(device, dtype))


@dataclass(frozen=True)
class Batch:
    """B journeys with T touches between them."""

    touches: Inputs  # n = T
    timing: Inputs  # n = T
    ages: Tensor  # [T]: in mean ages, less one; zero if unknown
    context: Inputs  # n = B
    lengths: Tensor  # [B]

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Tensor:
        """[B]: where each journey's touches begin."""
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def owners(self) -> Tensor:
        """[T]: the journey that each touch belongs to."""
        return torch.repeat_interleave(self.lengths)

    @cached_property
    def positions(self) -> Tensor:
        """[T]: each touch's place in its journey, from 0."""
        places = torch.arange(len(self.owners), device=self.lengths.device)
        return places - self.starts.index_select(0, self.owners)

    def take(self, journeys: Tensor) -> "Batch":
        lengths = self.lengths[journeys]
        shifts = self.starts[journeys] - (lengths.cumsum(0) - lengths)
        touches = torch.repeat_interleave(shifts, lengths)
        touches += torch.arange(len(touches), device=touches.device)
        return Batch(
            self.touches.take(touches),
            self.timing.take(touches),
            self.ages.index_select(0, touches),
            self.context.take(journeys),
            lengths,
        )

    def cut(self, places: Sequence[int]) -> Iterator["Batch"]:
        """The journeys from each of those places to the next. Nothing is copied."""
        starts = [0, *self.lengths.cumsum(0).tolist()]
        for first, end in pairwise(places):
            journeys, touches = slice(first, end), slice(starts[first], starts[end])
            yield Batch(
                self.touches.view(touches),
                self.timing.view(touches),
                self.ages[touches],
                self.context.view(journeys),
                self.lengths[journeys],
            )

    def to(self, device: torch.device, dtype: torch.dtype) -> "Batch":
        return Batch(
            self.touches.to(device, dtype),
            self.timing.to(device, dtype),
            self.ages.to(device, dtype),
            self.context.to(device, dtype),
            self.lengths.to(device),
        )
