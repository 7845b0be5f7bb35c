"""`TunedSwan`, with its gradient written out. A test holds the two equal.

Every array has a run for each touch, for each journey, or for each of a journey's K contexts.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from swanpath.nn.compiled import neurons
from swanpath.nn.compiled.compiling import compiled
from swanpath.nn.compiled.lanes import (
    DEPTH,
    LANES,
    add_to,
    everywhere,
    exp,
    larger,
    load,
    store,
    tanh,
    total,
)
from swanpath.nn.compiled.packed import Lookup, Packed, Places, Singles
from swanpath.nn.compiled.passes import Blocks, Pass
from swanpath.nn.layers import sinusoid_table
from swanpath.nn.swan import NEURONS, TunedSwan

_GAIN = TunedSwan.GAIN
_UNITS = {"first_layer": NEURONS * neurons.HIDDEN, "second_layer": neurons.HIDDEN}
_EMBEDDINGS = [
    f"{name}_embedding.{part}"
    for name in ("touch", "age", "context")
    for part in ("table", "linear")
]
_VECTORS = {"output": DEPTH, "context_output": DEPTH, "no_ad": NEURONS}
_VECTORS |= {"bias": 1, "gamma": 1, "decay": 1}
_Pooling = tuple[Singles, float, Places, Singles, Singles, Singles, Singles, Singles]


class SwanPass(Pass):
    """Its penalty is on the mean harm that the touches do."""

    def __init__(self, swan: TunedSwan, journeys: Packed) -> None:
        assert swan.width == DEPTH
        super().__init__(journeys)
        shapes = {name: (swan.get_parameter(name).shape[-1], LANES) for name in _EMBEDDINGS}
        for name, units in _UNITS.items():
            shapes |= {name: (units, LANES), f"{name}.reader": (1, -(-units // LANES) * LANES)}
        self.shapes = shapes | dict.fromkeys(_VECTORS, (1, LANES))
        longest = int(np.diff(journeys.bounds).max())
        self._codes = np.zeros((longest, LANES), np.float32)
        self._codes[:, :DEPTH] = sinusoid_table(longest, DEPTH).T.numpy()

    def parameters(self, blocks: Blocks) -> dict[str, Singles]:
        views = {name: blocks[name][:, :DEPTH].T for name in _EMBEDDINGS}
        for name, units in _UNITS.items():
            views[f"{name}.weight"] = blocks[name][:, :DEPTH]
            views[f"{name}.bias"] = blocks[name][:, DEPTH]
            views[f"{name}.reader"] = blocks[f"{name}.reader"][0, :units]
        return views | {name: blocks[name][0, :size] for name, size in _VECTORS.items()}

    def forward(self, own: Blocks, rows: NDArray[Any], mask: Singles | None = None) -> Singles:
        journeys, room = self.journeys, self.room
        self._chosen = chosen = journeys.choose(rows)
        touches, size = len(chosen.touches), len(rows)
        self._lookups = of_touches, of_ages, of_people = (
            Lookup(journeys.touches, chosen.touches, self.counting(touches)),
            Lookup(journeys.timing, chosen.touches, self.counting(touches)),
            Lookup(journeys.context, chosen.journeys, self.counting(size)),
        )
        self._vectors, self._keys = room("vectors", touches, clear=True), room("keys", touches)
        of_touches.forward(*_embedding(own, "touch"), self._vectors)
        self._keys[:] = self._vectors
        # Eq. 4 is an embedding too, whose table is γ times the code of each position.
        of_ages.forward(own["gamma"][0, 0] * self._codes, own["age_embedding.linear"], self._keys)

        self._ages = journeys.ages[chosen.touches]
        self._weights = self._score(own, "first_layer", self._keys)
        self._contexts, self._no_ad = room("contexts", NEURONS * size), room("no ad", size)
        _pool(*self._pooling(own))

        self._dropped, self._mask = self._contexts, None
        if mask is not None:
            self._mask = room("mask", NEURONS * size, clear=True)
            self._mask[: NEURONS * size, :DEPTH] = mask.transpose(2, 0, 1).reshape(-1, DEPTH)
            self._dropped = np.multiply(self._contexts, self._mask, room("kept", NEURONS * size))
        self._shares = self._score(own, "second_layer", self._dropped)
        self._people, logits = room("people", size, clear=True), np.empty(size, np.float32)
        of_people.forward(*_embedding(own, "context"), self._people)
        _decide(*self._deciding(own), logits)
        logits += own["bias"][0, 0]
        return logits

    def backward(self, own: Blocks, by_logit: Singles, penalty: float, by: Blocks) -> None:
        (of_touches, of_ages, of_people), room = self._lookups, self.room
        touches, contexts = len(self._ages), NEURONS * len(by_logit)
        by["bias"][0, 0] += by_logit.sum()
        by_share, by_context = room("by share", contexts, clear=True), room("by context", contexts)
        _decide_back(
            *self._deciding(own), by_logit, by["output"], by["context_output"], by_share, by_context
        )
        of_people.backward(*_embedding(by, "context"), self._people)
        by_context += self._score_back(own, "second_layer", self._dropped, by_share, by)
        if self._mask is not None:
            by_context *= self._mask

        by_score, by_vector = room("by score", touches, clear=True), room("by vector", touches)
        _pool_back(*self._pooling(own), by_context, by["no_ad"], by["decay"], by_score, by_vector)
        by_key = self._score_back(own, "first_layer", self._keys, by_score, by)
        by_code = np.zeros_like(self._codes)
        of_ages.backward(by_code, by["age_embedding.linear"], by_key)
        by["gamma"][0, 0] += np.einsum("pd,pd", by_code, self._codes)
        by_key += by_vector
        if penalty:
            cost = penalty / touches
            _pull_from_harm(own["output"], self._vectors[:touches], cost, by["output"], by_key)
        of_touches.backward(*_embedding(by, "touch"), by_key)

    def _pooling(self, own: Blocks) -> _Pooling:
        given = (own["no_ad"], own["decay"][0, 0], self._chosen.bounds, self._ages, self._vectors)
        return *given, self._weights, self._no_ad, self._contexts

    def _deciding(self, own: Blocks) -> tuple[Singles, Singles, Singles, Singles, Singles]:
        return own["output"], own["context_output"], self._dropped, self._shares, self._people

    def _score(self, own: Blocks, name: str, vectors: Singles) -> Singles:
        hidden = self.room(name, len(vectors), _UNITS[name])
        scores, spare = self.room(f"{name} scores", len(vectors)), self.room("spare", 1, clear=True)
        neurons.score(own[name], own[f"{name}.reader"], vectors, hidden, scores, spare)
        return scores

    def _score_back(
        self, own: Blocks, name: str, vectors: Singles, by_score: Singles, by: Blocks
    ) -> Singles:
        reader, room = f"{name}.reader", self.room
        hidden, by_vector = room(name, len(vectors), _UNITS[name]), room("by input", len(vectors))
        by_reader = room("by reader", _UNITS[name], clear=True)
        given = (own[name], own[reader], vectors, hidden, by_score)
        neurons.score_back(*given, by[name], by_reader, by_vector, room("spare", 1))
        by[reader][0] += by_reader.sum(1)
        return by_vector


def _embedding(blocks: Blocks, name: str) -> tuple[Singles, Singles]:
    return blocks[f"{name}_embedding.table"], blocks[f"{name}_embedding.linear"]


@compiled
def _pool(
    no_ad: Singles,
    decay: float,
    bounds: Places,
    ages: Singles,
    vectors: Singles,
    weights: Singles,
    no_ad_weights: Singles,
    contexts: Singles,
) -> None:
    """Eq. 2 and 3, with the no-ad slot. `weights` come as the scores of Eq. 1."""
    for journey in range(len(bounds) - 1):
        first, end, peak = bounds[journey], bounds[journey + 1], load(no_ad, 0)
        for touch in range(first, end):
            peak = larger(peak, load(weights, touch) - decay * ages[touch])
        summed = of_slot = exp(load(no_ad, 0) - peak)
        for touch in range(first, end):
            weight = exp(load(weights, touch) - decay * ages[touch] - peak)
            store(weights, touch, weight)
            summed = summed + weight
        scale = 1.0 / summed
        store(no_ad_weights, journey, of_slot * scale)
        for touch in range(first, end):
            store(weights, touch, load(weights, touch) * scale)
    for journey in range(len(bounds) - 1):
        for neuron in range(NEURONS):
            store(contexts, NEURONS * journey + neuron, 0.0)
        for touch in range(bounds[journey], bounds[journey + 1]):
            vector = _GAIN * load(vectors, touch)
            for neuron in range(NEURONS):
                add_to(contexts, NEURONS * journey + neuron, weights[touch, neuron] * vector)


@compiled
def _pool_back(
    no_ad: Singles,
    decay: float,
    bounds: Places,
    ages: Singles,
    vectors: Singles,
    weights: Singles,
    no_ad_weights: Singles,
    contexts: Singles,
    by_context: Singles,
    by_no_ad: Singles,
    by_decay: Singles,
    by_score: Singles,
    by_vector: Singles,
) -> None:
    by_age = np.float32(0)
    for journey in range(len(bounds) - 1):
        own = NEURONS * journey
        for neuron in range(NEURONS):
            mean = total(load(by_context, own + neuron) * load(contexts, own + neuron))
            by_no_ad[0, neuron] -= no_ad_weights[journey, neuron] * mean
        for touch in range(bounds[journey], bounds[journey + 1]):
            vector, pulls = _GAIN * load(vectors, touch), everywhere(0.0)
            by_all = np.float32(0)
            for neuron in range(NEURONS):
                pull = weights[touch, neuron] * load(by_context, own + neuron)
                by_own = total(pull * (vector - load(contexts, own + neuron)))
                by_score[touch, neuron] = by_own
                pulls, by_all = pulls + pull, by_all + by_own
            by_age += by_all * ages[touch]
            store(by_vector, touch, _GAIN * pulls)
    by_decay[0, 0] -= by_age


@compiled
def _decide(
    output: Singles,
    context_output: Singles,
    contexts: Singles,
    shares: Singles,
    people: Singles,
    logits: Singles,
) -> None:
    """Eq. 5 and 7, without the bias. `shares` come as scores, and `people` without their tanh."""
    for journey in range(len(logits)):
        own = NEURONS * journey
        peak, summed, mixed = load(shares, own), everywhere(0.0), everywhere(0.0)
        for neuron in range(1, NEURONS):
            peak = larger(peak, load(shares, own + neuron))
        for neuron in range(NEURONS):
            share = exp(load(shares, own + neuron) - peak)
            store(shares, own + neuron, share)
            summed = summed + share
        for neuron in range(NEURONS):
            store(shares, own + neuron, load(shares, own + neuron) / summed)
            mixed = mixed + shares[own + neuron, 0] * load(contexts, own + neuron)
        person = tanh(load(people, journey))
        store(people, journey, person)
        logits[journey] = total(load(output, 0) * mixed + load(context_output, 0) * person)


@compiled
def _decide_back(
    output: Singles,
    context_output: Singles,
    contexts: Singles,
    shares: Singles,
    people: Singles,
    by_logit: Singles,
    by_output: Singles,
    by_context_output: Singles,
    by_share: Singles,
    by_context: Singles,
) -> None:
    """It leaves in `people` the gradient by their embedding."""
    for journey in range(len(by_logit)):
        own, pull, mixed = NEURONS * journey, by_logit[journey], everywhere(0.0)
        for neuron in range(NEURONS):
            mixed = mixed + shares[own + neuron, 0] * load(contexts, own + neuron)
        add_to(by_output, 0, pull * mixed)
        for neuron in range(NEURONS):
            by_own = pull * shares[own + neuron, 0] * load(output, 0)
            store(by_context, own + neuron, by_own)
            by_share[own + neuron, 0] = total(by_own * (load(contexts, own + neuron) - mixed))
        person = load(people, journey)
        add_to(by_context_output, 0, pull * person)
        store(people, journey, pull * load(context_output, 0) * (1.0 - person * person))


@compiled
def _pull_from_harm(
    output: Singles, vectors: Singles, cost: float, by_output: Singles, by_vector: Singles
) -> None:
    for touch in range(len(vectors)):
        pull = -cost if total(load(output, 0) * load(vectors, touch)) < 0 else 0.0
        add_to(by_output, 0, pull * load(vectors, touch))
        add_to(by_vector, touch, pull * load(output, 0))
