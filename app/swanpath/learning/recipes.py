"""How each preset trains a network. docs/models.md gives the reasons."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from swanpath.domain.training import Preset
from swanpath.learning.encoding import Encoder
from swanpath.learning.sampling import Sample
from swanpath.nn.swan import Pooled, Swan, TunedSwan


@dataclass(frozen=True)
class Recipe:
    batch_size: int
    # The share of the training users that a member learns from; the rest check it.
    own_share: float
    redraws_undersample: bool
    # Epochs without progress before it stops; None trains to the end.
    patience: int | None
    # The weights that are kept are a moving average, which forgets at this rate each step.
    averaging: float


RECIPES: dict[Preset, Recipe] = {
    "paper": Recipe(
        batch_size=1024, own_share=1.0, redraws_undersample=False, patience=None, averaging=1.0
    ),
    "tuned": Recipe(
        batch_size=256, own_share=2 / 3, redraws_undersample=True, patience=4, averaging=0.05
    ),
}

# See Snapshot.exposure_gap.
CLEAR_EXPOSURE_GAP = 0.1

_PAPER_MOST_REPEATED = 20_000
_TUNED_STEPS_PER_EPOCH = (25, 200)
_EMBEDDING_PRIOR_PRECISION = 10.0
_HARM_PRIOR = 20.0


def epoch_size(preset: Preset, smaller_class: Sample) -> int:
    """How many journeys of each class make an epoch."""
    rows = len(smaller_class.rows)
    if preset == "paper":
        # All of the smaller class, unless its counts are too large to walk through one by one.
        return max(rows, min(math.ceil(smaller_class.total), _PAPER_MOST_REPEATED))
    half_batch = RECIPES[preset].batch_size // 2
    return half_batch * int(np.clip(rows // half_batch, *_TUNED_STEPS_PER_EPOCH))


def optimiser(encoder: Encoder, network: Swan, smaller_class: Sample) -> torch.optim.Optimizer:
    parameters = dict(network.named_parameters())
    if encoder.preset == "paper":
        groups = [
            {"params": [parameters.pop("gamma")], "lr": 1e-2},
            {"params": list(parameters.values()), "lr": 5e-3},
        ]
        return torch.optim.Adam(groups, betas=(0.9, 0.98), eps=1e-9, fused=True)
    embeddings = [parameters.pop(name) for name in list(parameters) if "embedding" in name]
    # The more inputs a touch has, the less each is likely to matter.
    precision = _EMBEDDING_PRIOR_PRECISION * math.sqrt(len(encoder.touch.all))
    groups = [
        # A prior, so its pull fades as the data grows.
        {
            "params": embeddings,
            "weight_decay": precision / _evidence(smaller_class),
        },
        # A slow bias would leave its work to the most frequent channel.
        {"params": [parameters.pop("bias")], "lr": 1e-1},
        {"params": [parameters.pop("decay")], "lr": 3e-2},
        {"params": list(parameters.values())},
    ]
    return torch.optim.Adam(groups, lr=1e-2, fused=True)


def harm_penalty(preset: Preset, smaller_class: Sample, exposure_gap: float) -> float:
    """The weight of `harm`: a prior that no ad drives people away, like the thesis's ReLU.

    A log that stops at the conversion makes every further ad look harmful, and the data cannot
    tell that from real harm. The prior applies only to data that bears the sign of such a log.
    """
    suspicion = float(np.clip(1 - exposure_gap / CLEAR_EXPOSURE_GAP, 0, 1))
    return 0.0 if preset == "paper" else suspicion * _HARM_PRIOR / _evidence(smaller_class) ** 0.5


def harm(network: Swan, pooled: Pooled) -> Tensor:
    effects = network.output @ pooled.vectors / TunedSwan.GAIN
    return (-effects).relu().mean()


def _evidence(smaller_class: Sample) -> float:
    """How many journeys the balanced data is worth."""
    return 2 * max(smaller_class.total, len(smaller_class.rows))
