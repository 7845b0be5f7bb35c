"""One network's descent, step by step: in PyTorch, or compiled for the default one on a CPU."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from swanpath.columnar.arrays import Floats, Ints
from swanpath.nn.batch import Batch
from swanpath.nn.compiled import descent
from swanpath.nn.compiled.lanes import LANES
from swanpath.nn.compiled.layer import LayerPass
from swanpath.nn.compiled.packed import Packed, Places, Singles
from swanpath.nn.compiled.passes import Flat, Pass, aligned_zeros
from swanpath.nn.compiled.swan import SwanPass
from swanpath.nn.interactions import JourneyLayer
from swanpath.nn.swan import TunedSwan
from swanpath.training.learner import Learner, Objective
from swanpath.training.optimisers import Adam

_HURRY = 4.0  # The factor on the steps of `Course.hurried_tokens`.
_HURRIED = "touch_embedding.table"
# Journeys: about what stays in a CPU's cache.
_READ_AT_ONCE = 512


@dataclass(frozen=True)
class Course:
    """The data, loss and settings of one descent."""

    journeys: Packed
    objective: Objective
    adam: Adam
    # The cost of a unit of the journey layer's size, or of another network's mean harm.
    penalty: float = 0
    # The weights that count are a moving average, which smooths out the noise of small batches
    # at a high learning rate. It forgets at this rate, and leaves out the first steps.
    averaging: float = 1
    skipped_steps: int = 0
    # Their steps are lengthened. An update is too short for a new token to arrive.
    hurried_tokens: tuple[int, ...] = ()


class Fit(ABC):
    def __init__(self, learner: Learner, course: Course) -> None:
        self._learner, self._course, self._steps = learner, course, 0
        self._average = copy.deepcopy(learner).requires_grad_(False)

    def step(self, rows: Ints, mask: Singles | None = None) -> Tensor | float:
        """Descends on those journeys, with a dropout mask of [K, d, B]. Returns the mean loss."""
        self._steps += 1
        with self._hurrying():
            loss = self._descend(rows, mask)
        counted = max(self._steps - self._course.skipped_steps, 1)
        self._follow(max(self._course.averaging, 1 / counted))
        return loss

    def averaged(self) -> Learner:
        """Returns the network with the averaged weights, which later steps change in place."""
        return self._average

    def logits(self, rows: Ints) -> Tensor:
        """Returns those journeys' logits, by the averaged weights."""
        pieces = (rows[n : n + _READ_AT_ONCE] for n in range(0, len(rows), _READ_AT_ONCE))
        return torch.cat([self._logits(piece) for piece in pieces])

    def log_rates(self, rows: Ints) -> Tensor | None:
        return None if self._average.delay is None else self._average.log_rates(self._batch(rows))

    @abstractmethod
    def _descend(self, rows: Ints, mask: Singles | None) -> Tensor | float: ...

    @abstractmethod
    def _follow(self, rate: float) -> None: ...

    @abstractmethod
    def _logits(self, rows: Ints) -> Tensor: ...

    @abstractmethod
    def _table(self) -> Tensor:
        """Returns the touches' embeddings, with tokens on the last axis."""

    def _batch(self, rows: Ints) -> Batch:
        return self._course.journeys.batch(rows).to(self._course.objective.device, torch.float32)

    @contextmanager
    def _hurrying(self) -> Iterator[None]:
        if not (tokens := list(self._course.hurried_tokens)):
            yield
            return
        table = self._table()
        before = table[..., tokens]
        yield
        table[..., tokens] = before.lerp(table[..., tokens], _HURRY)


class TorchFit(Fit):
    """A descent in PyTorch, for any network and device. It is the reference for `CompiledFit`."""

    def __init__(self, learner: Learner, course: Course) -> None:
        super().__init__(learner, course)
        self._pairs = _side_by_side(self._average, learner)

    def _descend(self, rows: Ints, mask: Singles | None) -> Tensor:
        course, batch = self._course, self._batch(rows)
        network: Any = self._learner.network
        pooled = network.pool(batch)
        kept = None if mask is None else torch.from_numpy(mask).to(course.objective.device)
        logits = network.decide(pooled, kept)[0]
        loss = total = course.objective(rows, logits, self._learner.log_rates(batch)).mean()
        if isinstance(network, JourneyLayer):
            total = loss + course.penalty * network.size()
        elif course.penalty:
            total = loss + course.penalty * (-network.effects(pooled)).relu().mean()
        course.adam.minimise(total)
        return loss.detach()

    def _follow(self, rate: float) -> None:
        for average, current in self._pairs:
            average.lerp_(current, rate)

    def _logits(self, rows: Ints) -> Tensor:
        logits: Tensor = self._average.network(self._batch(rows))[0]
        return logits

    def _table(self) -> Tensor:
        return self._learner.network.get_parameter(_HURRIED).data


class CompiledFit(Fit):
    """A descent in compiled code. Only other losses and their delay models use PyTorch."""

    def __init__(self, learner: Learner, course: Course, compiled: Pass) -> None:
        super().__init__(learner, course)
        self._pass = compiled
        self._weights, self._means, self._gradient = (Flat(compiled.shapes) for _ in range(3))
        self._moments = aligned_zeros(2 * len(self._weights.whole))
        for own, view in self._views(learner, self._weights):
            view.copy_(own.detach().view(view.shape))
        self._means.whole[:] = self._weights.whole
        self._averages = self._views(self._average, self._means)
        self._spans, self._settings = self._adam_spans()

        of_delay = set() if learner.delay is None else set(learner.delay.parameters())
        groups = [group for group in course.adam.groups if of_delay.intersection(group.parameters)]
        self._delay_adam = replace(course.adam, groups=groups)
        self._delay_pairs = _side_by_side(self._average.delay, learner.delay)

    def averaged(self) -> Learner:
        for own, view in self._averages:
            own.view(view.shape).copy_(view)
        return self._average

    def _descend(self, rows: Ints, mask: Singles | None) -> float:
        course, weights, gradient = self._course, self._weights, self._gradient
        loss, by_logit = self._loss(rows, self._pass.forward(weights.blocks, rows, mask))
        gradient.whole.fill(0)
        self._pass.backward(weights.blocks, by_logit, float(course.penalty), gradient.blocks)
        descent.adam_step(
            *(weights.whole, gradient.whole, self._moments, self._spans, self._settings),
            *(course.adam.betas, course.adam.eps, self._steps),
        )
        return loss

    def _loss(self, rows: Ints, logits: Singles) -> tuple[float, Singles]:
        """Returns the loss and its gradient by the logits, and steps the model of delays."""
        objective, learner = self._course.objective, self._learner
        if objective.loss in ("log", "delayed-mixture"):
            labels = (objective.positive, objective.maturity, objective.log_boosts)
            rows, by_logit = np.ascontiguousarray(rows, np.int64), np.empty_like(logits)
            return descent.censored_loss(logits, rows, *labels, objective.log_r, by_logit), by_logit
        given = torch.from_numpy(logits).requires_grad_()
        log_rates = None if learner.delay is None else learner.log_rates(self._batch(rows))
        loss = objective(rows, given, log_rates).mean()
        (by_given,) = self._delay_adam.minimise(loss, given)
        return loss.item(), by_given.numpy()

    def _follow(self, rate: float) -> None:
        descent.follow(self._means.whole, self._weights.whole, float(rate))
        for average, current in self._delay_pairs:
            average.lerp_(current, rate)

    def _logits(self, rows: Ints) -> Tensor:
        return torch.from_numpy(self._pass.forward(self._means.blocks, rows))

    def _table(self) -> Tensor:
        return torch.from_numpy(self._weights.blocks[_HURRIED].T)

    def _views(self, learner: Learner, flat: Flat) -> list[tuple[Tensor, Tensor]]:
        """Returns each of the network's parameters, with its place in the array."""
        views = self._pass.parameters(flat.blocks)
        return [(own, torch.from_numpy(views[n])) for n, own in learner.network.named_parameters()]

    def _adam_spans(self) -> tuple[Places, Floats]:
        """Returns the runs that each of Adam's groups moves, and its settings."""
        groups, marks = self._course.adam.groups, Flat(self._pass.shapes)
        number_of = {own: n for n, group in enumerate(groups, 1) for own in group.parameters}
        for own, view in self._views(self._learner, marks):
            view.fill_(number_of.get(own, 0))
        numbers = marks.whole.reshape(-1, LANES).max(1).astype(np.int64)
        cuts = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
        spans = np.column_stack([cuts[:-1], cuts[1:]])[numbers[cuts[:-1]] > 0]
        settings = np.array([(group.rate, group.l2, group.waits) for group in groups], np.float64)
        return spans, settings[numbers[spans[:, 0]] - 1]


def start_fit(learner: Learner, course: Course) -> Fit:
    network, on_cpu = learner.network, course.objective.device.type == "cpu"
    if on_cpu and isinstance(network, TunedSwan):
        return CompiledFit(learner, course, SwanPass(network, course.journeys))
    if on_cpu and isinstance(network, JourneyLayer):
        return CompiledFit(learner, course, LayerPass(network, course.journeys))
    return TorchFit(learner, course)


def _side_by_side(
    average: torch.nn.Module | None, current: torch.nn.Module | None
) -> list[tuple[Tensor, Tensor]]:
    if average is None or current is None:
        return []
    pairs = zip(average.parameters(), current.parameters(), strict=True)
    return [(mean, one.detach()) for mean, one in pairs]
