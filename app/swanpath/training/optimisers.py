"""Adam with each network's rates and penalties, and the length of an epoch.

docs/models.md gives the reasons.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from swanpath.domain.training import OVERSAMPLED_KINDS, TUNED, Kind, Preset
from swanpath.model.encoder import Encoder
from swanpath.nn.delay import DelayRate
from swanpath.nn.interactions import JourneyLayer
from swanpath.nn.network import Network
from swanpath.nn.swan import Swan
from swanpath.training.priors import PRIORS
from swanpath.training.sampling import Sample

# See Snapshot.exposure_gap.
CLEAR_EXPOSURE_GAP = 0.1

_MOST_REPEATED = 20_000  # Journeys of a class. It bounds an epoch's time.
_UPDATE_STEPS = (24, 400)  # The least and the most, so that an update stays cheap.
_UPDATE_PASSES = 12
_AGES_WAIT = 50  # Steps, for the bias to settle. See `optimiser`.


@dataclass
class Group:
    parameters: list[Tensor]
    rate: float
    l2: float = 0
    # The first steps, which it sits out.
    waits: int = 0


@dataclass
class Adam:
    """The Adam optimiser, since `torch.optim.Adam` takes seconds to load."""

    groups: list[Group]
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    _steps: int = field(default=0, init=False)
    # For each group, the first and the second of all its parameters end to end.
    _moments: dict[int, Tensor] = field(default_factory=dict, init=False)

    def minimise(self, loss: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        """Takes one step. Returns the gradients by the `others`."""
        every = [one for group in self.groups for one in group.parameters]
        gradients = iter(torch.autograd.grad(loss, [*every, *others], materialize_grads=True))
        self._steps += 1
        with torch.no_grad():
            for number, group in enumerate(self.groups):
                own = [next(gradients).flatten() for _ in group.parameters]
                if own and self._steps > group.waits:
                    self._move(number, group, torch.cat(own))
        return tuple(gradients)

    def _move(self, number: int, group: Group, gradient: Tensor) -> None:
        if group.l2:
            gradient.add_(torch.cat([one.flatten() for one in group.parameters]), alpha=group.l2)
        if number not in self._moments:
            self._moments[number] = gradient.new_zeros(2, len(gradient))
        first, second = self._moments[number]
        first.lerp_(gradient, 1 - self.betas[0])
        second.lerp_(gradient.square_(), 1 - self.betas[1])
        of_first, of_second = (1 - beta ** (self._steps - group.waits) for beta in self.betas)
        moves = first / (second / of_second).sqrt_().add_(self.eps)
        sizes = [one.numel() for one in group.parameters]
        for one, move in zip(group.parameters, moves.split_with_sizes(sizes), strict=True):
            one.sub_(move.view_as(one), alpha=group.rate / of_first)


def epoch_size(recipe: Preset, smaller_class: Sample) -> int:
    """Returns how many journeys of each class make an epoch."""
    rows, half_batch = len(smaller_class.rows), recipe.batch_size // 2
    if recipe.steps_per_epoch is None:
        # All of the smaller class, unless its counts are too large to walk through one by one.
        return max(rows, min(math.ceil(smaller_class.total), _MOST_REPEATED))
    return half_batch * int(np.clip(rows // half_batch, *recipe.steps_per_epoch))


def update_steps(new_conversions: float) -> int:
    """Returns the steps of an update, enough for each new conversion to come up a few times."""
    half_batch = TUNED.batch_size // 2
    return int(np.clip(_UPDATE_PASSES * new_conversions / half_batch, *_UPDATE_STEPS))


def optimiser(
    encoder: Encoder,
    network: Network[Any],
    smaller_class: Sample,
    delay_rate: DelayRate | None = None,
    kind: Kind = "ensemble-swan",
    afresh: bool = True,
) -> Adam:
    # Each L2 penalty is a prior, so its pull fades as the data grows.
    unit = 1 / _evidence(smaller_class)
    parameters: dict[str, Tensor] = dict(network.named_parameters())
    groups = _of_delay(delay_rate, unit)
    if not encoder.recipe.has_priors:
        if isinstance(network, Swan):
            groups.append(Group([parameters.pop("gamma")], 1e-2))
        rate = 1e-2 if kind in OVERSAMPLED_KINDS else 5e-3
        groups.append(Group(list(parameters.values()), rate, 0 if delay_rate is None else unit))
        return Adam(groups, betas=(0.9, 0.98), eps=1e-9)

    # The more inputs a touch has, the less each is likely to matter.
    l2 = math.sqrt(len(encoder.touch.all)) * unit
    # A slow bias would leave its work to the most frequent channel.
    groups.append(Group([parameters.pop("bias")], 1e-1))
    if isinstance(network, Swan):
        waits, l2 = 0, PRIORS.embedding_precision * l2
        if encoder.ages_in_touches:
            # A position tells of the touches before it, and so would take over their credit.
            del parameters["gamma"]
            # Until the bias settles, weak channels look harmful, and ages would learn to hide them.
            waits = _AGES_WAIT * afresh
        groups.append(Group(_taken(parameters, "decay"), 3e-2, waits=waits))
        groups.append(Group(_taken(parameters, "age_embedding"), 1e-2, l2, waits))
        groups.append(Group(_taken(parameters, "embedding"), 1e-2, l2))
    else:
        # Here an embedding is itself an effect on the logit, with no gain after it.
        groups.append(Group(_taken(parameters, "embedding"), 3e-2, l2))
    return Adam([*groups, Group(list(parameters.values()), 1e-2)])


def layer_optimiser(
    layer: JourneyLayer, smaller_class: Sample, delay_rate: DelayRate | None
) -> Adam:
    unit = 1 / _evidence(smaller_class)
    parameters: dict[str, Tensor] = dict(layer.named_parameters())
    # These have `size_penalty` instead of L2.
    tables = _taken(parameters, ".table")
    groups = [Group(tables, 2e-2), Group([parameters.pop("bias")], 1e-1)]
    groups.append(Group([*parameters.values()], 2e-2, PRIORS.layer_precision * unit))
    return Adam([*_of_delay(delay_rate, unit), *groups])


def size_penalty(smaller_class: Sample) -> float:
    """Returns the cost of a token's vector in the journey layer, for each unit of its length."""
    return PRIORS.interaction_size / _evidence(smaller_class)


def harm_penalty(smaller_class: Sample, exposure_gap: float) -> float:
    """Returns the cost of negative effects: a prior that no ad drives people away, like the
    thesis's ReLU.

    A log that stops at the conversion makes every further ad look harmful, and the data cannot tell
    that from real harm. The prior applies only to data that bears the sign of such a log.
    """
    suspicion = float(np.clip(1 - exposure_gap / CLEAR_EXPOSURE_GAP, 0, 1))
    return suspicion * PRIORS.harm / math.sqrt(_evidence(smaller_class))


def _taken(parameters: dict[str, Tensor], word: str) -> list[Tensor]:
    return [parameters.pop(name) for name in list(parameters) if word in name]


def _of_delay(delay_rate: DelayRate | None, unit: float) -> list[Group]:
    if delay_rate is None:
        return []
    weights = [value for name, value in delay_rate.named_parameters() if name != "bias"]
    return [Group([*weights], 3e-2, PRIORS.delay_precision * unit), Group([delay_rate.bias], 5e-2)]


def _evidence(smaller_class: Sample) -> float:
    """Returns how many journeys the balanced data is worth."""
    return 2 * max(smaller_class.total, len(smaller_class.rows))
