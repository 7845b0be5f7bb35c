"""What every kind of network offers. M members, T touches, B journeys, S subsets of each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor, nn

from swanpath.nn.batch import Batch


@dataclass(frozen=True)
class Summary:
    """A batch, once each journey's touches are summed."""

    contexts: Tensor  # [M, K, d, B]: what dropout acts on
    offsets: Tensor  # [M, B] or [M, 1]: added to the logit


S = TypeVar("S", bound=Summary)


class Network(nn.Module, ABC, Generic[S]):
    bias: nn.Parameter
    # K and d.
    context_shape: tuple[int, int]

    @property
    def members(self) -> int:
        return len(self.bias)

    @abstractmethod
    def pool(self, batch: Batch) -> S: ...

    @abstractmethod
    def logits(self, contexts: Tensor, offsets: Tensor) -> Tensor:
        """[M, K, d, n] -> [M, n]."""

    def decide(self, pooled: S, dropout_mask: Tensor | None = None) -> Tensor:
        """Logits on the balanced scale: [M, B]. The mask multiplies the context vectors."""
        contexts = pooled.contexts if dropout_mask is None else pooled.contexts * dropout_mask
        return self.logits(contexts, pooled.offsets)

    def forward(self, batch: Batch) -> Tensor:
        return self.decide(self.pool(batch))


class SummingNetwork(Network[S]):
    """A journey's logit is a function of sums over its touches. So any subset of them can be
    scored without encoding them again, which is what incremental credit needs."""

    @abstractmethod
    def terms(self, pooled: S) -> Tensor:
        """What each touch adds to the sums: [M, K, rows, T]."""

    @abstractmethod
    def of_subsets(self, pooled: S, sums: Tensor) -> Tensor:
        """Logits from sums of terms: [M, K, rows, B, S] -> [M, B * S]."""

    @abstractmethod
    def effects(self, pooled: S) -> Tensor:
        """Roughly what each touch adds to the logit."""
