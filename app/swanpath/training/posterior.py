"""Draws each channel's curves from their posterior, by a Metropolis chain.

The likelihood of every order's own moment is a weighted sum of log(1 + lifts) over rows that
`timeline_study.py` has worked out for every channel and shape, so a step costs one pass over them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from swanpath.model.arrays import Floats, Ints
from swanpath.model.curves import CEILINGS, HALF_LIVES, KERNELS, PARTS, SHAPES

# The prior. A part does nothing with this chance, and otherwise its mean lift over people's time
# has a Lomax distribution: half are below 0.12, and a tenth above 0.65. No ad does harm.
_NOTHING = (0.25, 0.8)
_LIFT_SCALE = 0.3
# Half-lives are log-normal about three days, and a tenth of effects take days to peak.
_spacing = np.gradient(np.log(HALF_LIVES))
_fading = _spacing * np.exp(-0.5 * (np.log(HALF_LIVES / 3) / 1.1) ** 2)
_delayed = np.full(KERNELS - len(HALF_LIVES), 0.1 / (KERNELS - len(HALF_LIVES)))
_SHAPE_PRIOR = np.log(
    np.outer([*0.9 * _fading / _fading.sum(), *_delayed], [0.4, 0.4, 0.2])
).ravel()

# A part's state is its size in standard errors. Below zero it does nothing.
_IDLE_SPREAD = 1.5
_STEP = 2.0


@dataclass(frozen=True)
class Likelihood:
    rows: Floats  # [channels, SHAPES, rows]: the lifts at a size of 1
    weights: Floats  # [rows]
    mean_lifts: Floats  # [channels, SHAPES]
    standard_errors: Floats  # [channels, SHAPES]: of a size, roughly

    @cached_property
    def units(self) -> Floats:
        """The mean lift of one standard error."""
        return np.asarray(self.mean_lifts * self.standard_errors)


class Chain:
    def __init__(
        self,
        likelihood: Likelihood,
        places: Sequence[int],
        rng: np.random.Generator,
        start: tuple[Ints, Floats] | None = None,
    ) -> None:
        """It leaves out the channels that are not among `places`."""
        self._likelihood, self._places, self._rng = likelihood, places, rng
        size = (len(likelihood.rows), PARTS)
        typical = np.full(size, _SHAPE_PRIOR.argmax())
        shapes, states = start or (typical, np.full(size, -1.0))
        self.shapes, self.states = shapes.copy(), np.full(size, -1.0)
        self.states[places] = states[places]
        self._rates = np.ones(len(likelihood.weights), np.float32)

    @property
    def sizes(self) -> Floats:
        errors = np.take_along_axis(self._likelihood.standard_errors, self.shapes, 1)
        return np.asarray(self.states.clip(0) * errors)

    def run(self, sweeps: int, between_sweeps: Callable[[], None] = lambda: None) -> None:
        for _ in range(sweeps):
            between_sweeps()
            # Afresh, so that rounding does not pile up.
            self._rates[:] = 1
            for place in self._places:
                self._rates += self._lifts(place, self.shapes[place], self.states[place])
            for place in self._places:
                self._sweep(place)

    def _sweep(self, place: int) -> None:
        rng = self._rng
        for part, unit in enumerate(np.eye(PARTS)):
            self._try(place, self.shapes[place], self.states[place] + _STEP * rng.normal() * unit)
            for shape in (rng.integers(SHAPES), self._neighbour(self.shapes[place, part])):
                if 0 <= shape < SHAPES:
                    shapes = self.shapes[place].copy()
                    shapes[part] = shape
                    self._try(place, shapes, self.states[place] + 0.3 * rng.normal() * unit)
        # The parts can stand in for each other, so they also trade.
        traded = self.states[place] + 2 * _STEP * rng.normal() * np.array([1, -1])
        self._try(place, self.shapes[place], traded)
        self._try(place, self.shapes[place, ::-1].copy(), self.states[place, ::-1].copy())

    def _neighbour(self, shape: int) -> int:
        ceilings = len(CEILINGS)
        return int(
            (shape // ceilings + self._rng.integers(-2, 3)) * ceilings
            + self._rng.integers(ceilings)
        )

    def _try(self, place: int, shapes: Ints, states: Floats) -> None:
        old = (self.shapes[place], self.states[place])
        gain, rates = self._prior(place, shapes, states) - self._prior(place, *old), self._rates
        if _active(shapes, states) != _active(*old):
            rates = (rates + self._lifts(place, shapes, states) - self._lifts(place, *old)).clip(1)
            gain += float(np.log(rates / self._rates) @ self._likelihood.weights)
        if gain > -self._rng.exponential():
            self.shapes[place], self.states[place], self._rates = shapes, states, rates

    def _lifts(self, place: int, shapes: Ints, states: Floats) -> Floats | float:
        rows, errors = self._likelihood.rows[place], self._likelihood.standard_errors[place]
        return sum(float(state * errors[s]) * rows[s] for s, state in _active(shapes, states))

    def _prior(self, place: int, shapes: Ints, states: Floats) -> float:
        total = 0.0
        for shape, state, nothing in zip(shapes.tolist(), states.tolist(), _NOTHING, strict=True):
            if state > 0:
                unit = self._likelihood.units[place, shape] / _LIFT_SCALE
                density = (1 - nothing) * 2 * unit / (1 + state * unit) ** 3
            else:
                density = nothing * math.exp(state / _IDLE_SPREAD) / _IDLE_SPREAD
            total += _SHAPE_PRIOR[shape] + math.log(max(density, 1e-300))
        return total


def _active(shapes: Ints, states: Floats) -> list[tuple[int, float]]:
    return sorted(
        pair for pair in zip(shapes.tolist(), states.tolist(), strict=True) if pair[1] > 0
    )
