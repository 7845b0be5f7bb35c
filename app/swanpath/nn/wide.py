"""The slides' two models: logistic regression, and wide-and-deep (Cheng et al. 2016)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from swanpath.nn.batch import Batch, InputSizes
from swanpath.nn.layers import Embedding, Initialiser, sum_by_journey
from swanpath.nn.network import Summary, SummingNetwork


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
