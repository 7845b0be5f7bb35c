"""Encoded journeys with a row for each touch, from which a pass reads any of them in place."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from swanpath.nn.batch import Batch, Inputs
from swanpath.nn.compiled.compiling import compiled
from swanpath.nn.compiled.lanes import LANES, add_to, everywhere, load

Singles = NDArray[np.float32]
Places = NDArray[np.int64]


@dataclass(frozen=True)
class Rows:
    """`Inputs`, turned on its side."""

    tokens: NDArray[np.int32]  # [n, categorical inputs]
    numbers: Singles  # [n, numeric inputs]

    @classmethod
    def like(cls, inputs: Inputs, n: int) -> Self:
        tokens, numbers = len(inputs.tokens), len(inputs.numbers)
        return cls(np.empty((n, tokens), np.int32), np.empty((n, numbers), np.float32))

    def put(self, some: slice, inputs: Inputs) -> None:
        self.tokens[some], self.numbers[some] = inputs.tokens.T.numpy(), inputs.numbers.T.numpy()

    def inputs(self, index: Places) -> Inputs:
        tokens, numbers = (one.take(index, 0).T for one in (self.tokens, self.numbers))
        return Inputs(
            torch.from_numpy(tokens.astype(np.int64, "C")), torch.from_numpy(numbers.copy())
        )


@dataclass(frozen=True)
class Chosen:
    """Some of the journeys, B with T touches."""

    journeys: Places  # [B]
    touches: Places  # [T]
    owners: Places  # [T]: from 0 to B
    bounds: Places  # [B + 1]: from 0 to T


@dataclass(frozen=True)
class Packed:
    touches: Rows
    timing: Rows  # Its one token is the touch's position.
    ages: Singles
    context: Rows
    bounds: Places  # where each journey's touches begin, and where the last one's end

    @classmethod
    def of(cls, pieces: Iterable[Batch], lengths: NDArray[Any]) -> Self:
        """From one piece or more, which between them hold journeys of those lengths."""
        bounds, packed, done = np.append(0, np.cumsum(lengths, dtype=np.int64)), None, 0
        for piece in pieces:
            timing = Inputs(piece.positions[None], piece.timing.numbers)
            packed = packed or cls(
                Rows.like(piece.touches, bounds[-1]),
                Rows.like(timing, bounds[-1]),
                np.empty(bounds[-1], np.float32),
                Rows.like(piece.context, len(lengths)),
                bounds,
            )
            touches = slice(bounds[done], bounds[done + len(piece)])
            packed.touches.put(touches, piece.touches)
            packed.timing.put(touches, timing)
            packed.ages[touches] = piece.ages.numpy()
            packed.context.put(slice(done, done + len(piece)), piece.context)
            done += len(piece)
        assert packed is not None
        assert done == len(lengths)
        return packed

    def choose(self, journeys: NDArray[Any]) -> Chosen:
        journeys = np.ascontiguousarray(journeys, np.int64)
        starts = self.bounds[journeys]
        lengths, bounds = self.bounds[journeys + 1] - starts, np.zeros(len(starts) + 1, np.int64)
        lengths.cumsum(out=bounds[1:])
        touches, owners = np.empty((2, bounds[-1]), np.int64)
        _list_touches(starts, bounds, touches, owners)
        return Chosen(journeys, touches, owners, bounds)

    def batch(self, journeys: NDArray[Any]) -> Batch:
        """For PyTorch."""
        chosen = self.choose(journeys)
        timing = self.timing.inputs(chosen.touches)
        return Batch(
            self.touches.inputs(chosen.touches),
            Inputs(timing.tokens[:0], timing.numbers),
            torch.from_numpy(self.ages[chosen.touches]),
            self.context.inputs(chosen.journeys),
            torch.from_numpy(np.diff(chosen.bounds)),
        )


@compiled
def _list_touches(starts: Places, bounds: Places, touches: Places, owners: Places) -> None:
    owner = 0
    for place in range(len(touches)):
        while place == bounds[owner + 1]:
            owner += 1
        touches[place], owners[place] = starts[owner] + place - bounds[owner], owner


@dataclass(frozen=True)
class Lookup:
    """One use of an embedding: the vector of `rows[sources[n]]` is added to row `targets[n]`."""

    rows: Rows
    sources: Places
    targets: Places
    # Which of the vectors that lie side by side in a row of the table, and how much it weighs.
    part: int = 0
    weight: float = 1.0

    def forward(self, table: Singles, linear: Singles, vectors: Singles) -> None:
        _embed(*self._arguments(), table, linear, vectors)

    def backward(self, by_table: Singles, by_linear: Singles, by_vector: Singles) -> None:
        _embed_back(*self._arguments(), by_table, by_linear, by_vector)

    def _arguments(self) -> tuple[Any, Singles, Places, Places, int, float]:
        rows = self.rows
        return rows.tokens, rows.numbers, self.sources, self.targets, self.part, self.weight


@compiled
def _embed(
    tokens: Any,
    numbers: Singles,
    sources: Places,
    targets: Places,
    part: int,
    weight: float,
    table: Singles,
    linear: Singles,
    vectors: Singles,
) -> None:
    runs, step = vectors.shape[1] // LANES, linear.shape[1] // LANES
    for run in range(runs):
        first = part * runs + run
        for n in range(len(sources)):
            row, vector = np.uint64(sources[n]), everywhere(0.0)
            for field in range(tokens.shape[1]):
                vector = vector + load(table, tokens[row, field] * step + first)
            for field in range(numbers.shape[1]):
                vector = vector + numbers[row, field] * load(linear, field * step + first)
            add_to(vectors, targets[n] * runs + run, weight * vector)


@compiled
def _embed_back(
    tokens: Any,
    numbers: Singles,
    sources: Places,
    targets: Places,
    part: int,
    weight: float,
    by_table: Singles,
    by_linear: Singles,
    by_vector: Singles,
) -> None:
    runs, step = by_vector.shape[1] // LANES, by_linear.shape[1] // LANES
    for run in range(runs):
        first = part * runs + run
        for n in range(len(sources)):
            row, pull = np.uint64(sources[n]), weight * load(by_vector, targets[n] * runs + run)
            for field in range(tokens.shape[1]):
                add_to(by_table, tokens[row, field] * step + first, pull)
            for field in range(numbers.shape[1]):
                add_to(by_linear, field * step + first, numbers[row, field] * pull)
