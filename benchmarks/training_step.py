"""One training step, packed against padded, with the same weights and batch on one core."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from swanpath.learning.adam import Adam, Group
from swanpath.learning.learner import Learner
from swanpath.nn.batch import Batch, Inputs
from swanpath.nn.layers import Initialiser, Neurons, sinusoids
from swanpath.nn.losses import log_loss
from swanpath.nn.swan import NEURONS, PaperSwan

JOURNEYS, WIDTH, LONGEST, MEAN_LENGTH = 1024, 12, 20, 5.7
ROUNDS, STEPS_PER_ROUND = 50, 20


class PaddedNeuron(nn.Module):
    def __init__(self, source: Neurons, number: int) -> None:
        super().__init__()
        rows = slice(number * 2 * WIDTH, (number + 1) * 2 * WIDTH)
        self.hidden = nn.Linear(WIDTH, 2 * WIDTH)
        self.reader = nn.Linear(2 * WIDTH, 1, bias=False)
        self.hidden.weight.data.copy_(source.weight[0, rows])
        self.hidden.bias.data.copy_(source.bias[0, rows, 0])
        self.reader.weight.data.copy_(source.reader[0, number])

    def forward(self, vectors: Tensor, padding: Tensor | None = None) -> Tensor:
        scores = self.reader(self.hidden(vectors).tanh())
        if padding is not None:
            scores = scores.masked_fill(padding, -torch.inf)
        return (scores.softmax(1) * vectors).sum(1)


class PaddedSwan(nn.Module):
    """The thesis's way: every journey padded to 20 touches, and a module for each neuron."""

    def __init__(self, source: PaperSwan) -> None:
        super().__init__()
        self.first = nn.ModuleList(PaddedNeuron(source.first_layer, n) for n in range(NEURONS))
        self.second = PaddedNeuron(source.second_layer, 0)
        self.output, self.bias, self.gamma = (
            nn.Parameter(value.detach().flatten().clone())
            for value in (source.output, source.bias, source.gamma)
        )
        self.places = sinusoids(torch.arange(LONGEST), WIDTH, torch.float32).T.contiguous()

    def forward(self, inputs: Tensor, padding: Tensor) -> Tensor:
        vectors = inputs + self.gamma * self.places
        contexts = torch.stack([neuron(vectors, padding) for neuron in self.first], dim=1)
        return (self.second(contexts) @ self.output).relu() + self.bias


def no_inputs(size: int) -> Inputs:
    return Inputs(torch.empty(0, size, dtype=torch.int64), torch.empty(0, size))


def milliseconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(STEPS_PER_ROUND):
        step()
    return 1000 * (time.perf_counter() - start) / STEPS_PER_ROUND


def main() -> None:
    torch.set_num_threads(1)
    drawn = 2 + np.random.default_rng(0).geometric(1 / (MEAN_LENGTH - 2), JOURNEYS)
    lengths = torch.tensor(drawn.clip(max=LONGEST))
    present = torch.arange(LONGEST) < lengths[:, None]
    inputs, padding = torch.rand(JOURNEYS, LONGEST, WIDTH) * present[..., None], ~present[..., None]
    labels = (torch.arange(JOURNEYS) < JOURNEYS // 2).float()
    nothing = no_inputs(int(lengths.sum()))
    touches = Inputs(nothing.tokens, inputs[present].T.contiguous())
    batch = Batch(touches, nothing, torch.zeros(int(lengths.sum())), no_inputs(JOURNEYS), lengths)

    packed = PaperSwan(WIDTH, Initialiser(1, seed=0))
    packed.output.data.abs_()  # A dead ReLU would make the comparison below empty.
    padded = PaddedSwan(packed)
    torch.testing.assert_close(packed(batch)[0], padded(inputs, padding))
    packed_adam = Adam([Group(list(packed.parameters()), 5e-3)])
    learner = Learner(packed)
    padded_adam = torch.optim.Adam(padded.parameters(), lr=5e-3)

    rows = torch.arange(JOURNEYS)  # Both gather their batch, as a training loop must.

    def padded_step() -> None:
        logits = padded(inputs[rows], padding[rows])
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
        padded_adam.zero_grad()
        loss.backward()
        padded_adam.step()

    def packed_step() -> None:
        learner.step(packed_adam, batch.take(rows), lambda logits, _: log_loss(logits, labels))

    # In turns, so that a busy machine slows both alike.
    rounds = [(milliseconds(padded_step), milliseconds(packed_step)) for _ in range(ROUNDS)]
    slow, fast = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{JOURNEYS} journeys of {lengths.float().mean():.1f} touches, d = {WIDTH}")
    print(f"padded {slow:.1f} ms, packed {fast:.1f} ms, ratio {fast / slow:.3f}")


if __name__ == "__main__":
    main()
