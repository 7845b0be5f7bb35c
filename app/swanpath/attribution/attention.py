"""Attention credit: where the network looked (Eq. 6)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor

from swanpath.columnar.arrays import Floats, Joiner
from swanpath.columnar.table import JourneyTable
from swanpath.model.ensemble import Networks, to_numpy
from swanpath.nn.baselines import Arnn
from swanpath.nn.batch import Batch
from swanpath.nn.compiled.lanes import LANES
from swanpath.nn.interactions import RefinedSwan
from swanpath.nn.layers import spread_to_touches, sum_by_journey
from swanpath.nn.swan import Pooled, Swan


@dataclass(frozen=True)
class Attention:
    logits: Floats  # [M, B], since the same pass gives them
    credit: Floats  # [M, T]; sums to 1 in each journey
    # Of the first member alone: a neuron has no counterpart in another member to average with.
    by_neuron: Floats | None = None  # [K, T]; each neuron sums to 1 in each journey
    neuron_weights: Floats | None = None  # [K, B]; they weigh those into that member's credit


def attend(networks: Networks, table: JourneyTable) -> Attention | None:
    """Returns each touch's attention credit, or None for a kind that has no attention."""
    if networks.stack is not None:
        batches = networks.batches_for_stack(table, max(networks.config.members, LANES))
        return _joined(map(networks.stack.attend, batches), table)
    network = networks.members
    if not isinstance(network, Swan | RefinedSwan | Arnn):
        return None
    pieces = (_attend(network, batch) for batch in networks.batches(table, network.members))
    return _joined(([to_numpy(part) for part in piece] for piece in pieces), table)


def _joined(pieces: Iterable[Sequence[Floats]], table: JourneyTable) -> Attention:
    """Joins the batches' results. A network with no neurons gives only the first two fields."""
    sizes = (len(table), len(table.owners), len(table.owners), len(table))
    joiners: list[Joiner] = []
    for piece in pieces:
        joiners = joiners or [Joiner(size) for size in sizes[: len(piece)]]
        for joiner, part in zip(joiners, piece, strict=True):
            joiner.add(part)
    return Attention(*(joiner.whole for joiner in joiners))


def _attend(network: Swan | RefinedSwan | Arnn, batch: Batch) -> tuple[Tensor, ...]:
    if isinstance(network, Arnn):
        read = network.pool(batch)
        return network.decide(read), read.attention
    if isinstance(network, RefinedSwan):
        refined = network.pool(batch)
        return network.decide(refined), *_of_swan(network.swan, refined.of_swan, batch)[1:]
    return _of_swan(network, network.pool(batch), batch)


def _of_swan(network: Swan, pooled: Pooled, batch: Batch) -> tuple[Tensor, ...]:
    of_neurons = network.neuron_weights(pooled.contexts)
    # What the no-ad slot takes is left out, and the rest is scaled back to 1.
    on_touches = sum_by_journey(pooled.weights, batch.owners, len(batch))
    by_neuron = pooled.weights / spread_to_touches(on_touches, batch.owners)
    weights = of_neurons * on_touches / pooled.totals
    weights = weights / weights.sum(1, keepdim=True)
    credit = (by_neuron * spread_to_touches(weights, batch.owners)).sum(1)
    logits = network.weighed(of_neurons, pooled.contexts, pooled.offsets)
    return logits, credit, by_neuron[0], weights[0]
