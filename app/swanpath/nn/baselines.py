"""The networks that SWAN is compared with.

ARNN is the thesis's baseline after Ren et al. 2018: an LSTM with attention over its states. It is
always one network. Logistic regression and wide-and-deep (Cheng et al. 2016) are the slides'.
M members, T touches, B journeys.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from swanpath.nn.batch import Batch, InputSizes
from swanpath.nn.layers import (
    Embedding,
    Initialiser,
    Neurons,
    max_by_journey,
    spread_to_touches,
    sum_by_journey,
)
from swanpath.nn.network import Network, Summary, SummingNetwork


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


@dataclass(frozen=True)
class Sums(Summary):
    terms: Tensor  # [M, 1 + d, T]: a touch's wide effect, then its deep vector
    person: Tensor  # [M, 1 + d, B]: the same for the context, with the bias


class Logistic(SummingNetwork[Sums]):
    """Linear in the counts of a journey's categories, and in the same counts with each touch
    weighed by how fresh it is. An age on its own would stand in for the bias."""

    WIDTH = 0

    def __init__(self, touch: InputSizes, context: InputSizes, new: Initialiser) -> None:
        super().__init__()
        self.context_shape = (1, 2 * self.WIDTH)
        self.touch_embedding = Embedding(touch, 2 * (1 + self.WIDTH), new)
        self.context_embedding = Embedding(context, 1 + self.WIDTH, new)
        self.bias = new((1,))

    def pool(self, batch: Batch) -> Sums:
        lasting, fading = self.touch_embedding(batch.touches).chunk(2, dim=1)
        terms = lasting + fading * (-0.5 * batch.ages).exp()
        person = self.context_embedding(batch.context)
        person = torch.cat([person[:, :1] + self.bias[..., None], person[:, 1:]], 1)
        sums = sum_by_journey(terms, batch.owners, len(batch))
        return Sums(*self._split(sums, person), terms, person)

    def logits(self, contexts: Tensor, offsets: Tensor) -> Tensor:
        return offsets

    def terms(self, pooled: Sums) -> Tensor:
        return pooled.terms[:, None]

    def of_subsets(self, pooled: Sums, sums: Tensor) -> Tensor:
        person = pooled.person.repeat_interleave(sums.shape[-1], 2)
        return self.logits(*self._split(sums[:, 0].flatten(-2), person))

    def effects(self, pooled: Sums) -> Tensor:
        return pooled.terms[:, 0]

    def _split(self, sums: Tensor, person: Tensor) -> tuple[Tensor, Tensor]:
        """The deep part's input, and the wide part's logit."""
        return torch.cat([sums[:, 1:], person[:, 1:]], 1)[:, None], sums[:, 0] + person[:, 0]


class WideDeep(Logistic):
    """The logistic model plus two ReLU layers over summed embeddings, trained together."""

    WIDTH = 12
    HIDDEN = (32, 16)

    def __init__(self, touch: InputSizes, context: InputSizes, new: Initialiser) -> None:
        super().__init__(touch, context, new)
        inputs, (first, second) = self.context_shape[1], self.HIDDEN
        self.first_weight, self.first_bias = new((first, inputs), inputs**-0.5), new((first, 1))
        self.second_weight, self.second_bias = new((second, first), first**-0.5), new((second, 1))
        self.output = new((1, second), second**-0.5)

    def logits(self, contexts: Tensor, offsets: Tensor) -> Tensor:
        hidden = (self.first_weight @ contexts[:, 0] + self.first_bias).relu()
        hidden = (self.second_weight @ hidden + self.second_bias).relu()
        return (self.output @ hidden).squeeze(1) + offsets
