"""PyTorch's fused Adam, without its optimiser class, which takes seconds to load a compiler."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim.adam import adam


@dataclass
class Group:
    parameters: list[Tensor]
    rate: float
    l2: float = 0
    # Steps that it still sits out.
    waits: int = 0
    # The first moments, the second moments and the counts of steps.
    state: list[list[Tensor]] = field(init=False)

    def __post_init__(self) -> None:
        moments = [[torch.zeros_like(one) for one in self.parameters] for _ in range(2)]
        self.state = [*moments, [one.new_zeros(()) for one in self.parameters]]


@dataclass(frozen=True)
class Adam:
    groups: list[Group]
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def minimise(self, loss: Tensor) -> None:
        """One step."""
        every = [one for group in self.groups for one in group.parameters]
        gradients = iter(torch.autograd.grad(loss, every, materialize_grads=True))
        with torch.no_grad():
            for group in self.groups:
                first, second, steps = group.state
                own = [next(gradients).contiguous() for _ in group.parameters]
                if group.waits:
                    group.waits -= 1
                    continue
                adam(
                    *(group.parameters, own, first, second, [], steps),
                    fused=True,
                    amsgrad=False,
                    maximize=False,
                    beta1=self.betas[0],
                    beta2=self.betas[1],
                    eps=self.eps,
                    lr=group.rate,
                    weight_decay=group.l2,
                )
