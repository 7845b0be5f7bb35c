"""What the compiled passes share: one member's weights in one array, and room to work in."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from swanpath.nn.compiled.lanes import LANES
from swanpath.nn.compiled.packed import Packed, Singles

Blocks = Mapping[str, Singles]


def aligned_zeros(size: int) -> Singles:
    """A run that straddles two lines of the cache takes twice as long to move."""
    room = np.zeros(size + LANES, np.float32)
    first = -room.ctypes.data // room.itemsize % LANES
    return room[first : first + size]


class Flat:
    """Weights, or a number for each: as one array, and as named blocks of whole runs.

    What a block has to spare is zero, gets no gradient, and so stays zero.
    """

    def __init__(self, shapes: Mapping[str, tuple[int, int]]) -> None:
        self.whole = aligned_zeros(sum(rows * width for rows, width in shapes.values()))
        self.blocks, first = {}, 0
        for name, (rows, width) in shapes.items():
            self.blocks[name] = self.whole[first : first + rows * width].reshape(rows, width)
            first += rows * width


class Pass(ABC):
    """One member, forwards and backwards. Each of its journeys has a touch."""

    shapes: Mapping[str, tuple[int, int]]

    def __init__(self, journeys: Packed) -> None:
        self.journeys = journeys
        self._rooms: dict[str, Singles] = {}
        self._counting = np.arange(0)

    @abstractmethod
    def parameters(self, blocks: Blocks) -> dict[str, Singles]:
        """Views of the blocks under the module's names, with its numbers in its order."""

    @abstractmethod
    def forward(self, own: Blocks, rows: NDArray[Any], mask: Singles | None = None) -> Singles:
        """The logits of those journeys. A dropout mask is [K, d, B]."""

    @abstractmethod
    def backward(self, own: Blocks, by_logit: Singles, penalty: float, by: Blocks) -> None:
        """Of the last `forward`: adds the gradient to `by`, with that of the network's penalty."""

    def room(self, name: str, rows: int, width: int = LANES, *, clear: bool = False) -> Singles:
        """Rounded up to whole tiles, and kept, since fresh memory costs a fault for each page."""
        size = -(-rows // LANES) * LANES * width
        if name not in self._rooms or len(self._rooms[name]) < size:
            self._rooms[name] = aligned_zeros(size + size // 4)
        room = self._rooms[name][:size].reshape(-1, width)
        if clear:
            room.fill(0)
        return room

    def counting(self, n: int) -> NDArray[np.int64]:
        if len(self._counting) < n:
            self._counting = np.arange(2 * n)
        return self._counting[:n]
