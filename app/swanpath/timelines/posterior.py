"""Draws each channel's curves from their posterior, by a Metropolis chain.

`study.py` has worked out a few numbers for each order under every channel and shape, so a
step of the chain costs one pass over those.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from swanpath.columnar.arrays import Bools, Floats, Ints
from swanpath.timelines.curves import ADSTOCKS, HALF_LIVES, HALF_SATURATIONS, PARTS, SHAPES
from swanpath.timelines.priors import PRIORS

_decaying = np.gradient(np.log(HALF_LIVES)) * np.exp(
    -0.5 * (np.log(HALF_LIVES / PRIORS.half_life_days) / PRIORS.half_life_spread) ** 2
)
_DELAYED = ADSTOCKS - len(HALF_LIVES)
_ADSTOCK_PRIOR = [
    *(1 - PRIORS.delayed_peaks) * _decaying / _decaying.sum(),
    *[PRIORS.delayed_peaks / _DELAYED] * _DELAYED,
]
_SHAPE_PRIOR = np.log(np.outer(_ADSTOCK_PRIOR, PRIORS.half_saturations)).ravel()

# A part's state is its size in standard errors. Below zero it does nothing.
_IDLE_SPREAD = 1.5
_STEP = 2.0  # The spread of a Metropolis proposal, in the same unit.


@dataclass(frozen=True)
class Point:
    """The likelihood's rows at some sizes, and its terms there."""

    rows: Floats
    odds: Floats  # each order's own rate over the mean of its moments'
    refit: float

    def gain_over(self, old: "Point") -> float:
        """Returns the gain in log likelihood over the old point."""
        return float(np.log(self.odds / old.odds).sum()) + self.refit - old.refit


@dataclass(frozen=True)
class Likelihood:
    """The case series' likelihood, as rows that are linear in the sizes. First come the rates at
    the orders' own moments, and then the mean rates over their moments.

    The effects of days are held fixed in those. A larger lift in a flight would leave less to them,
    and the last rows allow for that to the second order: each day's surplus of orders that the
    sizes would bring, and then the scale of all.
    """

    rows: Floats  # [channels, SHAPES, rows]: at a size of 1
    unaided: Floats  # [rows]: with no lift
    daily_orders: Floats
    mean_lifts: Floats  # [channels, SHAPES]
    standard_errors: Floats  # [channels, SHAPES]: of a size, roughly
    spike: Floats  # [channels, PARTS]: the prior's chance that a part does nothing

    def at(self, rows: Floats) -> Point:
        both = len(rows) - len(self.daily_orders) - 1
        rates, surplus = np.maximum(rows[:both], 1), rows[both:-1] / rows[-1]
        odds = rates[: both // 2] / rates[both // 2 :]
        return Point(rows, odds, float(self.daily_orders @ (surplus * surplus)) / 2)

    @cached_property
    def units(self) -> Floats:
        """The mean lift of one standard error."""
        return np.asarray(self.mean_lifts * self.standard_errors)


class MetropolisChain:
    def __init__(
        self,
        likelihood: Likelihood,
        among: Bools,
        rng: np.random.Generator,
        start: tuple[Ints, Floats] | None = None,
    ) -> None:
        """Starts a chain that fits only the channels in the mask `among`."""
        places = np.flatnonzero(among).tolist()
        self._likelihood, self._places, self._rng = likelihood, places, rng
        size = (len(likelihood.rows), PARTS)
        typical = np.full(size, _SHAPE_PRIOR.argmax())
        shapes, states = start or (typical, np.full(size, -1.0))
        self.shapes, self.states = shapes.copy(), np.full(size, -1.0)
        self.states[places] = states[places]
        self._point = likelihood.at(likelihood.unaided)

    @property
    def sizes(self) -> Floats:
        errors = np.take_along_axis(self._likelihood.standard_errors, self.shapes, 1)
        return np.asarray(self.states.clip(0) * errors)

    def run(self, sweeps: int, between_sweeps: Callable[[], None] = lambda: None) -> None:
        for _ in range(sweeps):
            between_sweeps()
            # Afresh, so that rounding does not pile up.
            rows = self._likelihood.unaided.copy()
            for place in self._places:
                self._add(rows, place, _active(self.shapes[place], self.states[place]))
            self._point = self._likelihood.at(rows)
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
        halves = len(HALF_SATURATIONS)
        return int(
            (shape // halves + self._rng.integers(-2, 3)) * halves + self._rng.integers(halves)
        )

    def _try(self, place: int, shapes: Ints, states: Floats) -> None:
        old = (self.shapes[place], self.states[place])
        gain, point = self._prior(place, shapes, states) - self._prior(place, *old), self._point
        changes = _active(shapes, states)
        for shape, state in _active(*old).items():
            changes[shape] = changes.get(shape, 0) - state
        if any(changes.values()):
            point = self._likelihood.at(self._add(point.rows.copy(), place, changes))
            gain += point.gain_over(self._point)
        if gain > -self._rng.exponential():
            self.shapes[place], self.states[place], self._point = shapes, states, point

    def _add(self, rows: Floats, place: int, states: dict[int, float]) -> Floats:
        """Adds the lifts of those states of a channel's shapes to the rows, in place."""
        own, errors = self._likelihood.rows[place], self._likelihood.standard_errors[place]
        for shape, state in states.items():
            if state:
                rows += state * errors.item(shape) * own[shape]
        return rows

    def _prior(self, place: int, shapes: Ints, states: Floats) -> float:
        total, chances = 0.0, self._likelihood.spike[place].tolist()
        for shape, state, spike in zip(shapes.tolist(), states.tolist(), chances, strict=True):
            if state > 0:
                units = [
                    self._likelihood.units.item(place, shape) / one for one in PRIORS.lift_scales
                ]
                density = (1 - spike) * sum(unit / (1 + state * unit) ** 3 for unit in units)
            else:
                density = spike * math.exp(state / _IDLE_SPREAD) / _IDLE_SPREAD
            total += _SHAPE_PRIOR.item(shape) + math.log(max(density, 1e-300))
        return total


def _active(shapes: Ints, states: Floats) -> dict[int, float]:
    """Returns the summed state of each shape that does something."""
    active: dict[int, float] = {}
    for shape, state in zip(shapes.tolist(), states.tolist(), strict=True):
        if state > 0:
            active[shape] = active.get(shape, 0) + state
    return active
