"""Decides whether a model gets the layer over the whole journey.

The layer helps where inputs act together, and elsewhere only adds noise and time. So a few members
are trained, and their layers compared with their SWANs on training users that they did not see.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from swanpath.learning.arrays import Floats
from swanpath.learning.assembly import Unseen
from swanpath.learning.comparison import loss_gap
from swanpath.learning.encoding import Encoder
from swanpath.learning.fitting import part_of, train_member
from swanpath.learning.model import Networks, Weights
from swanpath.learning.snapshot import Snapshot

# Between them, three networks leave 70% of the users unseen by at least one.
_NETWORKS = 3


def settled(
    snapshot: Snapshot, device: torch.device, before_step: Callable[[], None] = lambda: None
) -> Snapshot:
    """The snapshot with `interactions` decided."""
    config = snapshot.config
    if config.interactions is not None:
        return snapshot
    has_features = any(field.name.startswith("features.") for field in snapshot.encoder.touch.all)
    return snapshot.with_interactions(
        config.allows_interactions and has_features and _layer_wins(snapshot, device, before_step)
    )


def _layer_wins(snapshot: Snapshot, device: torch.device, before_step: Callable[[], None]) -> bool:
    config = replace(snapshot.config, members=_NETWORKS)
    unseen = Unseen.of(snapshot, config)
    usable = unseen.usable[:_NETWORKS]
    rows = np.flatnonzero(usable.any(0))

    layered = snapshot.with_interactions(True)
    weights = [
        train_member(layered, config, n, device, before_step).weights for n in range(_NETWORKS)
    ]

    def predictions(encoder: Encoder, members: Sequence[Weights]) -> Floats:
        logits = Networks(config, encoder, members, device).member_logits(unseen.table)
        probabilities = unseen.calibration(logits, usable)(logits)
        return np.asarray(np.average(probabilities[:, rows], 0, usable[:, rows]))

    without = predictions(layered.without_layer.encoder, [part_of(one, "swan") for one in weights])
    with_it = predictions(layered.encoder, weights)
    gap = loss_gap(without, with_it, unseen.table.take(rows), unseen.labels.take(rows))
    return gap.first_is_worse
