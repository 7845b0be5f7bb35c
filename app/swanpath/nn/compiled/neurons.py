"""Eq. 1 and its gradient, where most of a step is spent. Sixteen vectors go through side by side.

A row of `weights` is a hidden unit's W, and then its b. Row n of `scores` has vector n's score
from each neuron. All arrays hold whole tiles.
"""

import numpy as np

from swanpath.nn.compiled.compiling import compiled
from swanpath.nn.compiled.lanes import (
    DEPTH,
    LANES,
    add_rows,
    add_to,
    combine,
    empty_tile,
    everywhere,
    load,
    load_columns,
    spread,
    store,
    store_columns,
    store_rows,
    tanh,
)
from swanpath.nn.compiled.packed import Singles

# Of one neuron.
HIDDEN = 2 * DEPTH
# Added to a vector, it meets the bias.
_ONE = np.eye(1, LANES, DEPTH, np.float32)


@compiled
def score(
    weights: Singles,
    reader: Singles,
    vectors: Singles,
    hidden: Singles,
    scores: Singles,
    spare: Singles,
) -> None:
    """Keeps tanh(Wz + b) in `hidden`. `spare` is a tile of zeros."""
    units = len(weights)
    for tile in range(len(vectors) // LANES):
        z, first = load_columns(vectors, tile * LANES), tile * units
        for unit in range(units):
            store(hidden, first + unit, combine(z, weights, unit * LANES, weights[unit, DEPTH]))
        for neuron in range(units // HIDDEN):
            summed = everywhere(0.0)
            for unit in range(neuron * HIDDEN, (neuron + 1) * HIDDEN):
                active = tanh(load(hidden, first + unit))
                store(hidden, first + unit, active)
                summed = summed + reader[0, unit] * active
            store(spare, neuron, summed)
        store_rows(scores, tile * LANES, load_columns(spare, 0))


@compiled
def score_back(
    weights: Singles,
    reader: Singles,
    vectors: Singles,
    hidden: Singles,
    by_score: Singles,
    by_weights: Singles,
    by_reader: Singles,
    by_vector: Singles,
    spare: Singles,
) -> None:
    """`by_reader` gets a run for each unit, which is yet to be summed. `hidden` is used up."""
    units = len(weights)
    for tile in range(len(vectors) // LANES):
        store_rows(spare, 0, load_columns(by_score, tile * LANES))
        by_z, first = empty_tile(), tile * units
        for neuron in range(units // HIDDEN):
            pull = load(spare, neuron)
            for unit in range(neuron * HIDDEN, (neuron + 1) * HIDDEN):
                active = load(hidden, first + unit)
                add_to(by_reader, unit, pull * active)
                slope = reader[0, unit] * pull * (1.0 - active * active)
                store(hidden, first + unit, slope)
                by_z = spread(by_z, weights, unit * LANES, 1, slope)
        store_columns(by_vector, tile * LANES, by_z)
        for unit in range(0, units, DEPTH):
            sums = empty_tile()
            for lane in range(LANES):
                z = load(vectors, tile * LANES + lane) + load(_ONE, 0)
                sums = spread(sums, hidden, (first + unit) * LANES + lane, LANES, z)
            add_rows(by_weights, unit, sums)
