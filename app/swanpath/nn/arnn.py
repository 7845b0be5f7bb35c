"""ARNN, the thesis's baseline after Ren et al. 2018: an LSTM with attention over its states.

It is always one network, so M = 1. T touches, B journeys.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from swanpath.nn.batch import Batch
from swanpath.nn.layers import (
    Initialiser,
    Neurons,
    max_by_journey,
    spread_to_touches,
    sum_by_journey,
)
from swanpath.nn.network import Network, Summary


@dataclass(frozen=True)
class Attended(Summary):
    attention: Tensor  # [1, T]; sums to 1 in each journey


class Arnn(Network[Attended]):
    ENCODED, STATE, HEAD = 8, 32, 16

    def __init__(self, inputs: int, new: Initialiser) -> None:
        super().__init__()
        both = self.STATE + self.ENCODED
        self.context_shape = (1, both)
        self.encoder_weight = new((self.ENCODED, inputs), inputs**-0.5)
        self.encoder_bias = new((self.ENCODED, 1), inputs**-0.5)
        self.lstm = nn.LSTM(self.ENCODED, self.STATE)
        # Its own first weights come from the global generator, which no seed of ours reaches.
        for weights in self.lstm.parameters():
            weights.data = new(weights.shape, self.STATE**-0.5).data[0]
        self.energy = Neurons(1, both, new)
        self.head_weight, self.head_bias = new((self.HEAD, both), both**-0.5), new((self.HEAD, 1))
        self.output = new((1, self.HEAD), self.HEAD**-0.5)
        self.bias = new((1,))

    def pool(self, batch: Batch) -> Attended:
        owners, journeys = batch.owners, len(batch)
        touches = (self.encoder_weight @ batch.touches.numbers + self.encoder_bias).tanh()
        last = touches[..., batch.starts + batch.lengths - 1]
        states = self._states(touches, batch)

        scores = self.energy(torch.cat([states, spread_to_touches(last, owners)], 1))[:, 0]
        peaks = max_by_journey(scores.detach(), owners, journeys)
        weights = (scores - spread_to_touches(peaks, owners)).exp()
        attention = weights / spread_to_touches(sum_by_journey(weights, owners, journeys), owners)
        context = sum_by_journey(attention[:, None] * states, owners, journeys)
        return Attended(torch.cat([context, last], 1)[:, None], self.bias, attention)

    def logits(self, contexts: Tensor, offsets: Tensor) -> Tensor:
        hidden = (self.head_weight @ contexts[:, 0] + self.head_bias).relu()
        return (self.output @ hidden).squeeze(1) + offsets

    def _states(self, touches: Tensor, batch: Batch) -> Tensor:
        """[1, ENCODED, T] -> [1, STATE, T]. Padding comes after a journey, so no state sees it."""
        places = (batch.positions, batch.owners)
        padded = touches.new_zeros(int(batch.lengths.max()), len(batch), self.ENCODED)
        states: Tensor = self.lstm(padded.index_put(places, touches[0].T))[0]
        return states[places].T[None]
