"""How many members a model needs for its credit to settle, judged by its first ones.

This is Stein's sampling in two stages: the first members' spread gives the size of the whole.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import logit

from swanpath.attribution.shapley import learned_shares
from swanpath.model.ensemble import Manifest, Model, Networks, Weights
from swanpath.model.scaling import PlattScaling
from swanpath.training import sampling
from swanpath.training.snapshot import Snapshot

# Of the conversions: how many may be expected to move to another row of a report by channel, if
# members were added without end.
_TOLERANCE = 0.01
_CONVERTERS = 300  # With the next, it bounds the time that the first members' credit takes.
_MOST_TOUCHES = 5_000


def members_needed(snapshot: Snapshot, first: Sequence[Weights], device: torch.device) -> int:
    """Returns the ensemble's size, from `len(first)` up to the snapshot's `members`."""
    config, whole = replace(snapshot.config, members=len(first)), snapshot.table
    converters, _ = sampling.by_class(whole.converted, snapshot.training)
    length = np.average(whole.lengths[converters.rows], weights=converters.counts)
    size = min(_CONVERTERS, math.ceil(_MOST_TOUCHES / length))
    some = sampling.draw(converters, size, np.random.default_rng(config.seed))
    table = whole.take(some.rows)

    # The correction for undersampling alone is near enough to compare members by.
    scaling = PlattScaling(slope=1, intercept=logit(converters.total / snapshot.training.sum()))
    manifest = Manifest(
        config=config, encoder=snapshot.encoder, calibration=scaling, dropout_calibration=None
    )
    model = Model(manifest, Networks(config, snapshot.encoder, first, device))
    shares = learned_shares(model, table, "incremental").members * some.counts[table.owners] / size
    rows = np.array([np.bincount(table.touch_columns["channel"].values, one) for one in shares])
    spreads = rows.std(0, ddof=1).sum() + rows.sum(1).std(ddof=1)
    # Half the summed absolute error of the channels and the baseline, for one member.
    moved = spreads * math.sqrt(2 / math.pi) / 2
    needed = (moved / _TOLERANCE) ** 2
    most = snapshot.config.members
    return max(math.ceil(needed), len(first)) if needed < most else most
