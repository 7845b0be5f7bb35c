"""The parts of SWAN.

Every parameter has a leading axis of M members, so one call runs a whole ensemble. Touches and
journeys lie on the last axis: vectors here are short, and a CPU is fast along the long axis only.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from swanpath.nn.batch import Inputs, InputSizes


class Initialiser:
    """Makes parameters for M members, drawn evenly within a distance of their centre."""

    def __init__(self, members: int, seed: int) -> None:
        self._members, self._generator = members, torch.Generator().manual_seed(seed)

    def __call__(self, shape: tuple[int, ...], reach: float = 0, centre: float = 0) -> nn.Parameter:
        noise = 2 * torch.rand(self._members, *shape, generator=self._generator) - 1
        return nn.Parameter(centre + reach * noise)


class Neurons(nn.Module):
    """K attentional neurons side by side, each with a hidden layer twice as wide as its input."""

    def __init__(self, count: int, width: int, new: Initialiser) -> None:
        super().__init__()
        hidden = 2 * width
        self.weight = new((count * hidden, width), width**-0.5)
        self.bias = new((count * hidden, 1), width**-0.5)
        self.reader = new((count, 1, hidden), hidden**-0.5)

    def forward(self, vectors: Tensor) -> Tensor:
        """Eq. 1, r = u·tanh(Wz + b): [M, d, n] -> [M, K, n]."""
        scores: Tensor = _Importance.apply(self.reader, self.weight, self.bias, vectors)  # type: ignore[no-untyped-call]
        return scores


class _Importance(torch.autograd.Function):
    """Eq. 1 with its gradient written out.

    Half of a training step is spent here, and autograd would copy the hidden layer twice. It uses
    tanh(x) = 2 sigmoid(2x) - 1, because a CPU computes the sigmoid several times faster.
    """

    @staticmethod
    def forward(context: Any, reader: Tensor, weight: Tensor, bias: Tensor, z: Tensor) -> Tensor:
        members, count, _, hidden = reader.shape
        z = pad(z, (0, 0, 0, 1), value=1)  # The row of ones meets the bias.
        sigmoids = (2 * torch.cat([weight, bias], 2)).bmm(z).sigmoid_()
        sigmoids = sigmoids.view(members, count, hidden, -1)
        context.save_for_backward(reader, weight, z, sigmoids)
        return (2 * reader @ sigmoids).squeeze(2).sub_(reader.sum(-1))

    @staticmethod
    def backward(context: Any, by_score: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        reader, weight, z, sigmoids = context.saved_tensors
        by_score = by_score.contiguous()[:, :, None]
        by_reader = 2 * (by_score @ sigmoids.mT) - by_score.sum(-1, keepdim=True)
        # tanh' = 4 s (1 - s). It overwrites the sigmoids; the 4 goes into a small factor.
        slopes = sigmoids.addcmul_(sigmoids, sigmoids, value=-1).mul_(by_score)
        slopes, scale = slopes.flatten(1, 2), 4 * reader.flatten(1)[:, :, None]
        by_both = scale * z.bmm(slopes.mT).mT
        return by_reader, by_both[..., :-1], by_both[..., -1:], (scale * weight).mT.bmm(slopes)


class Embedding(nn.Module):
    """The sum of a learned vector for each category and a linear map of the numbers."""

    def __init__(self, sizes: InputSizes, width: int, new: Initialiser) -> None:
        super().__init__()
        self.table = new((width, sizes.tokens), 0.05)
        self.linear = new((width, sizes.numbers), 0.05)

    def forward(self, inputs: Inputs) -> Tensor:
        """-> [M, d, n]."""
        members, width, _ = self.table.shape
        vectors = self.linear @ inputs.numbers
        for tokens in inputs.tokens:
            vectors = vectors + self.table.gather(2, tokens.expand(members, width, -1))
        return vectors


def sinusoids(positions: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """Eq. 4: [T] -> [d, T]."""
    longest = int(positions.max()) + 1 if len(positions) else 0
    table = sinusoid_table(longest, width).to(positions.device, dtype)
    return table.gather(1, positions.expand(width, -1))


@lru_cache
def sinusoid_table(longest: int, width: int) -> Tensor:
    rows = torch.arange(width, dtype=torch.float64)[:, None]
    angles = torch.arange(longest) / 10_000 ** ((rows - rows % 2) / width)
    return torch.where(rows % 2 == 0, angles.sin(), angles.cos())


def sum_by_journey(values: Tensor, owners: Tensor, journeys: int) -> Tensor:
    """[..., T] -> [..., B]."""
    totals = values.new_zeros(*values.shape[:-1], journeys)
    return totals.scatter_add_(-1, owners.expand_as(values), values)


def max_by_journey(values: Tensor, owners: Tensor, journeys: int) -> Tensor:
    """[..., T] -> [..., B]; minus infinity for a journey with no touch."""
    peaks = values.new_full((*values.shape[:-1], journeys), -torch.inf)
    return peaks.scatter_reduce_(-1, owners.expand_as(values), values, "amax")


def spread_to_touches(values: Tensor, owners: Tensor) -> Tensor:
    """[..., B] -> [..., T]."""
    return values.gather(-1, owners.expand(*values.shape[:-1], -1))
