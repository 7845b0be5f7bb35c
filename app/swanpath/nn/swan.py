"""SWAN, the Stacked Web of Attentional Neurons. Equation numbers are those of the thesis.

Shapes: M members, K = 4 neurons, d the width of a vector, T touches, B journeys.
"""

from abc import abstractmethod
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import pad

from swanpath.nn.batch import Batch, InputSizes
from swanpath.nn.layers import (
    Embedding,
    Initialiser,
    Neurons,
    max_by_journey,
    sinusoids,
    spread_to_touches,
    sum_by_journey,
)
from swanpath.nn.network import Summary, SummingNetwork

NEURONS = 4


@dataclass(frozen=True)
class Pooled(Summary):
    """The first layer's work on a batch. Its softmax is kept as sums, so that the context
    vectors of any subset of a journey's touches follow without encoding them again."""

    vectors: Tensor  # [M, d, T]
    weights: Tensor  # [M, K, T]: the numerators of Eq. 2
    no_ad_weights: Tensor | None  # [M, K, B]: the same for the no-ad slot
    totals: Tensor  # [M, K, B]: the denominators of Eq. 2


class Swan(SummingNetwork[Pooled]):
    """What the two presets share: four neurons over the touches, then one over their contexts."""

    def __init__(self, width: int, new: Initialiser, first_gamma: float = 1.0) -> None:
        super().__init__()
        self.width, self.context_shape = width, (NEURONS, width)
        self.first_layer = Neurons(NEURONS, width, new)
        self.second_layer = Neurons(1, width, new)
        self.output = new((1, width), width**-0.5)
        self.bias = new((1,))
        self.gamma = new((1, 1), centre=first_gamma)

    @abstractmethod
    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The scores of Eq. 1, [M, K, T], and the vectors that Eq. 3 sums, [M, d, T]."""

    @abstractmethod
    def activate(self, evidence: Tensor) -> Tensor:
        """φ of Eq. 7."""

    def places(self, batch: Batch) -> Tensor:
        """Eq. 4, times the learned γ: [M, d, T]."""
        return self.gamma * sinusoids(batch.positions, self.width, self.gamma.dtype)

    def offsets(self, batch: Batch) -> Tensor:
        return self.bias

    def no_ad_scores(self) -> Tensor | None:
        """[M, K, 1]: the score of a slot that takes part in every softmax, if there is one."""
        return None

    def pool(self, batch: Batch) -> Pooled:
        """Eq. 1 to 3."""
        owners, journeys = batch.owners, len(batch)
        scores, vectors = self.read(batch)
        no_ad = self.no_ad_scores()

        peaks = max_by_journey(scores.detach(), owners, journeys)
        if no_ad is not None:
            peaks = peaks.maximum(no_ad.detach())
        weights = (scores - spread_to_touches(peaks, owners)).exp()
        totals = sum_by_journey(weights, owners, journeys)
        no_ad_weights = None
        if no_ad is not None:
            # The slot's vector is the origin, so it adds to the denominators alone.
            no_ad_weights = (no_ad - peaks).exp()
            totals = totals + no_ad_weights

        sums = sum_by_journey(weights[:, :, None] * vectors[:, None], owners, journeys)
        contexts = sums / totals[:, :, None]
        return Pooled(contexts, self.offsets(batch), vectors, weights, no_ad_weights, totals)

    def neuron_weights(self, contexts: Tensor) -> Tensor:
        """The second layer's attention, v_l of Eq. 5: [M, K, d, n] -> [M, K, n]."""
        members, neurons, width, size = contexts.shape
        side_by_side = contexts.transpose(1, 2).reshape(members, width, neurons * size)
        scores: Tensor = self.second_layer(side_by_side)
        return scores.view(members, neurons, size).softmax(1)

    def logits(self, contexts: Tensor, offsets: Tensor) -> Tensor:
        """Eq. 5 and 7, before the sigmoid: [M, K, d, n] -> [M, n]."""
        return self.weighed(self.neuron_weights(contexts), contexts, offsets)

    def weighed(self, neuron_weights: Tensor, contexts: Tensor, offsets: Tensor) -> Tensor:
        evidence = (self.output[..., None] * contexts).sum(2)
        return self.activate((neuron_weights * evidence).sum(1)) + offsets

    def terms(self, pooled: Pooled) -> Tensor:
        """The numerator of Eq. 3 and, in a last row, its denominator."""
        return pooled.weights[:, :, None] * pad(pooled.vectors, (0, 0, 0, 1), value=1)[:, None]

    def of_subsets(self, pooled: Pooled, sums: Tensor) -> Tensor:
        assert pooled.no_ad_weights is not None
        totals = sums[:, :, -1] + pooled.no_ad_weights[..., None]
        contexts = (sums[:, :, :-1] / totals[:, :, None]).flatten(-2)
        return self.logits(contexts, pooled.offsets.repeat_interleave(sums.shape[-1], 1))

    def effects(self, pooled: Pooled) -> Tensor:
        return self.output @ pooled.vectors / TunedSwan.GAIN


class PaperSwan(Swan):
    """The thesis's network. A touch's vector is its scaled inputs."""

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        vectors = batch.touches.numbers + self.places(batch)
        return self.first_layer(vectors), vectors

    def activate(self, evidence: Tensor) -> Tensor:
        return evidence.relu()


class TunedSwan(Swan):
    """SWAN with learned embeddings, a no-ad slot, and context added outside the attention.

    A touch's age and position change how much attention it gets, and not what it contributes.
    Every journey has a touch of age 0, so a vector that held the age could stand in for the bias,
    and the ads would take credit for the baseline.
    """

    WIDTH = 12
    # With most of the attention on the slot, effects start out nearly additive. The gain makes up
    # for the small share that this leaves to each touch.
    FIRST_NO_AD_SCORE = 5.0
    GAIN = 76.0
    FIRST_DECAY = 0.3

    def __init__(
        self, touch: InputSizes, age: InputSizes, context: InputSizes, new: Initialiser
    ) -> None:
        # Positions count only as far as the data asks: left to chance, they add noise to credit.
        super().__init__(self.WIDTH, new, first_gamma=0.0)
        self.touch_embedding = Embedding(touch, self.WIDTH, new)
        self.age_embedding = Embedding(age, self.WIDTH, new)
        self.context_embedding = Embedding(context, self.WIDTH, new)
        self.context_output = new((1, self.WIDTH), self.WIDTH**-0.5)
        self.no_ad = new((NEURONS, 1), centre=self.FIRST_NO_AD_SCORE)
        self.decay = new((1, 1), centre=self.FIRST_DECAY)

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        vectors: Tensor = self.touch_embedding(batch.touches)
        keys = vectors + self.age_embedding(batch.timing) + self.places(batch)
        return self.first_layer(keys) - self.decay * batch.ages, self.GAIN * vectors

    def activate(self, evidence: Tensor) -> Tensor:
        return evidence

    def offsets(self, batch: Batch) -> Tensor:
        person: Tensor = self.context_embedding(batch.context)
        return self.bias + (self.context_output @ person.tanh()).squeeze(1)

    def no_ad_scores(self) -> Tensor:
        return self.no_ad
