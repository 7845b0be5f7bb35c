"""The parts of SWAN.

Every parameter has a leading axis of M members, so one call runs a whole ensemble. Touches and
journeys lie on the last axis: vectors here are short, and a CPU is fast along the long axis only.
"""

import torch
from torch import Tensor, nn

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
        members, count, _, hidden = self.reader.shape
        # tanh(x) = 2 sigmoid(2x) - 1, and a CPU computes the sigmoid several times faster.
        units = torch.baddbmm(2 * self.bias, 2 * self.weight, vectors).sigmoid_()
        scores = (2 * self.reader) @ units.view(members, count, hidden, -1)
        return (scores - self.reader.sum(-1, keepdim=True)).squeeze(2)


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
    places = torch.arange(longest, device=positions.device, dtype=dtype)
    rows = torch.arange(width, device=positions.device, dtype=dtype)[:, None]
    angles = places / 10_000 ** ((rows - rows % 2) / width)
    table = torch.where(rows % 2 == 0, angles.sin(), angles.cos())
    return table.gather(1, positions.expand(width, -1))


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
