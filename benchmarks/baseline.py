"""The thesis's way, written plainly, for the other benchmarks to measure against."""

import torch
from torch import Tensor, nn

from swanpath.nn.batch import Batch
from swanpath.nn.layers import Neurons, sinusoids
from swanpath.nn.swan import NEURONS, PaperSwan

LONGEST, BATCH_SIZE, EPOCHS = 20, 1024, 80


class PaddedNeuron(nn.Module):
    def __init__(self, source: Neurons, number: int) -> None:
        super().__init__()
        width = source.weight.shape[-1]
        rows = slice(number * 2 * width, (number + 1) * 2 * width)
        self.hidden = nn.Linear(width, 2 * width)
        self.reader = nn.Linear(2 * width, 1, bias=False)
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
        self.places = sinusoids(torch.arange(LONGEST), source.width, torch.float32).T.contiguous()

    def forward(self, inputs: Tensor, padding: Tensor) -> Tensor:
        vectors = inputs + self.gamma * self.places
        contexts = torch.stack([neuron(vectors, padding) for neuron in self.first], dim=1)
        return (self.second(contexts) @ self.output).relu() + self.bias


def padded(batch: Batch) -> tuple[Tensor, Tensor]:
    """The inputs, [B, 20, d], and where they are padding, [B, 20, 1]."""
    present = torch.arange(LONGEST) < batch.lengths[:, None]
    inputs = torch.zeros(len(batch), LONGEST, len(batch.touches.numbers))
    inputs[present] = batch.touches.numbers.T
    return inputs, ~present[..., None]


def optimiser(network: PaddedSwan) -> torch.optim.Adam:
    others = [value for name, value in network.named_parameters() if name != "gamma"]
    groups = [{"params": others}, {"params": [network.gamma], "lr": 1e-2}]
    return torch.optim.Adam(groups, lr=5e-3, betas=(0.9, 0.98), eps=1e-9)


def step(
    network: PaddedSwan, adam: torch.optim.Adam, inputs: Tensor, padding: Tensor, labels: Tensor
) -> None:
    loss = nn.functional.binary_cross_entropy_with_logits(network(inputs, padding), labels)
    adam.zero_grad()
    loss.backward()
    adam.step()


def train(network: PaddedSwan, inputs: Tensor, padding: Tensor, labels: Tensor) -> None:
    """One member, on all converters and as many of the others."""
    converters, others = labels.nonzero()[:, 0], (1 - labels).nonzero()[:, 0]
    own = torch.cat([converters, others[torch.randperm(len(others))[: len(converters)]]])
    adam = optimiser(network)
    for _ in range(EPOCHS):
        for rows in own[torch.randperm(len(own))].split(BATCH_SIZE):
            step(network, adam, inputs[rows], padding[rows], labels[rows])
