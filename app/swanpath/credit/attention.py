"""Attention credit: where the network looked (Eq. 6)."""

from dataclasses import dataclass

import numpy as np

from swanpath.learning.arrays import Floats
from swanpath.learning.model import Networks, to_numpy
from swanpath.learning.table import JourneyTable
from swanpath.nn.layers import spread_to_touches, sum_by_journey
from swanpath.nn.swan import Swan


@dataclass(frozen=True)
class Attention:
    logits: Floats  # [M, B], since the same pass gives them
    credit: Floats  # [M, T]; sums to 1 in each journey
    # Of the first member alone: a neuron has no counterpart in another member to average with.
    by_neuron: Floats  # [K, T]; each neuron sums to 1 in each journey
    neuron_weights: Floats  # [K, B]; they weigh `by_neuron` into that member's credit


def attend(networks: Networks, table: JourneyTable) -> Attention | None:
    """None for a kind that has no attention."""
    network, parts = networks.members, []
    if not isinstance(network, Swan):
        return None
    for batch in networks.batches(table, network.members):
        pooled = network.pool(batch)
        # What the no-ad slot takes is left out, and the rest is scaled back to 1.
        on_touches = sum_by_journey(pooled.weights, batch.owners, len(batch))
        by_neuron = pooled.weights / spread_to_touches(on_touches, batch.owners)
        weights = network.neuron_weights(pooled.contexts) * on_touches / pooled.totals
        weights = weights / weights.sum(1, keepdim=True)
        credit = (by_neuron * spread_to_touches(weights, batch.owners)).sum(1)
        logits = network.logits(pooled.contexts, pooled.offsets)
        parts.append([to_numpy(part) for part in (logits, credit, by_neuron[0], weights[0])])
    return Attention(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))
