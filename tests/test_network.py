"""The packed, stacked network against a plain transcription of the thesis's Eq. 1 to 7."""

import math

import pytest
import torch

from swanpath.nn.batch import Batch, Inputs, InputSizes
from swanpath.nn.layers import Initialiser
from swanpath.nn.swan import NEURONS, PaperSwan, TunedSwan

LENGTHS = [3, 1, 20, 7, 150]
MEMBERS = 3


def random_inputs(size, categories, numbers):
    return Inputs(torch.randint(9, (categories, size)), torch.rand(numbers, size).double())


def random_batch(lengths, numbers, categories=0):
    touches = sum(lengths)
    return Batch(
        random_inputs(touches, categories, numbers),
        random_inputs(touches, 0, 3),
        torch.randn(touches).double(),
        random_inputs(len(lengths), categories, 2),
        torch.tensor(lengths),
    )


def scrambled(network):
    network = network.double()
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.5)
    return network


def paper_network(width):
    return scrambled(PaperSwan(width, Initialiser(MEMBERS, seed=0)))


def tuned_network(members=MEMBERS, numbers=4):
    sizes = InputSizes(9, numbers), InputSizes(0, 3), InputSizes(9, 2)
    network = scrambled(TunedSwan(*sizes, Initialiser(members, seed=0)))
    network.output.data /= network.GAIN  # Or the sigmoid would be flat, and hide any fault.
    return network


def importance(layer, member, neuron, z):
    """Eq. 1."""
    rows = slice(neuron * 2 * len(z), (neuron + 1) * 2 * len(z))
    w, b, u = (
        layer.weight[member, rows],
        layer.bias[member, rows, 0],
        layer.reader[member, neuron, 0],
    )
    return u @ torch.tanh(w @ z + b)


def softmax(r):
    """Eq. 2."""
    total = sum(torch.exp(r_j) for r_j in r)
    return [torch.exp(r_i) / total for r_i in r]


def weighted_sum(v, z):
    """Eq. 3."""
    return sum(v_i * z_i for v_i, z_i in zip(v, z, strict=True))


def position(pos, d):
    """Eq. 4."""
    waves = [(math.sin, math.cos)[k % 2](pos / 10000 ** (2 * (k // 2) / d)) for k in range(d)]
    return torch.tensor(waves, dtype=torch.float64)


def second_layer(network, member, contexts):
    """Eq. 5."""
    v = softmax([importance(network.second_layer, member, 0, c) for c in contexts])
    return v, weighted_sum(v, contexts)


def plain_paper(network, member, journey):
    inputs = journey.touches.numbers.T
    z = [x + network.gamma[member, 0] * position(pos, len(x)) for pos, x in enumerate(inputs)]
    v = [softmax([importance(network.first_layer, member, n, z_i) for z_i in z]) for n in range(4)]
    v_l, c = second_layer(network, member, [weighted_sum(v_n, z) for v_n in v])
    attention = [sum(v_l[n] * v[n][i] for n in range(4)) for i in range(len(z))]  # Eq. 6
    logit = torch.relu(network.output[member, 0] @ c) + network.bias[member, 0]
    return torch.sigmoid(logit), torch.stack(attention)  # Eq. 7


def embedded(embedding, member, inputs, column):
    vectors = [embedding.table[member, :, token] for token in inputs.tokens[:, column]]
    return sum(vectors) + embedding.linear[member] @ inputs.numbers[:, column]


def plain_tuned(network, member, journey):
    touches, d = range(int(journey.lengths)), network.width
    z = [embedded(network.touch_embedding, member, journey.touches, i) for i in touches]
    keys = [
        z[i]
        + embedded(network.age_embedding, member, journey.timing, i)
        + network.gamma[member, 0] * position(i, d)
        for i in touches
    ]
    values = [torch.zeros(d, dtype=torch.float64), *(network.GAIN * z_i for z_i in z)]
    contexts = []
    for n in range(4):
        r = [importance(network.first_layer, member, n, key) for key in keys]
        r = [r[i] - network.decay[member, 0, 0] * journey.ages[i] for i in touches]
        contexts.append(weighted_sum(softmax([network.no_ad[member, n, 0], *r]), values))
    _, c = second_layer(network, member, contexts)
    person = torch.tanh(embedded(network.context_embedding, member, journey.context, 0))
    offset = network.context_output[member, 0] @ person + network.bias[member, 0]
    return torch.sigmoid(network.output[member, 0] @ c + offset), None


def run_plainly(plain, network, batch):
    journeys = [batch.take(torch.tensor([row])) for row in range(len(batch))]
    return [[plain(network, member, journey) for journey in journeys] for member in range(MEMBERS)]


def assert_same_outputs_and_gradients(plain, network, batch):
    slow = torch.stack(
        [torch.stack([p for p, _ in row]) for row in run_plainly(plain, network, batch)]
    )
    fast = network(batch).sigmoid()
    torch.testing.assert_close(fast, slow, rtol=1e-9, atol=1e-12)

    direction = torch.randn_like(fast)
    names, parameters = zip(*network.named_parameters(), strict=True)
    packed, expected = (
        torch.autograd.grad(output, parameters, direction, materialize_grads=True)
        for output in (fast, slow)
    )
    for name, got, wanted in zip(names, packed, expected, strict=True):
        assert wanted.numel() == 0 or wanted.abs().max() > 0, f"{name} took no part"
        torch.testing.assert_close(got, wanted, rtol=1e-7, atol=1e-11, msg=name)


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(1)


@pytest.mark.parametrize("width", [2, 5, 12])
def test_paper_network_equals_the_equations(width):
    network, batch = paper_network(width), random_batch(LENGTHS, width)
    assert_same_outputs_and_gradients(plain_paper, network, batch)


def test_tuned_network_equals_its_plain_form_even_with_no_touch():
    batch = random_batch([0, *LENGTHS, 0], numbers=4, categories=2)
    assert_same_outputs_and_gradients(plain_tuned, tuned_network(), batch)


def test_attention_equals_equation_6():
    network, batch = paper_network(5), random_batch(LENGTHS, 5)
    pooled = network.pool(batch)
    by_neuron = (
        pooled.weights
        * (network.neuron_weights(pooled.contexts) / pooled.totals)[..., batch.owners]
    )
    expected = [torch.cat([v for _, v in row]) for row in run_plainly(plain_paper, network, batch)]
    torch.testing.assert_close(by_neuron.sum(1), torch.stack(expected))


def test_huge_scores_do_not_overflow():
    network = paper_network(5).float()
    network.first_layer.reader.data *= 1e4
    assert network(random_batch(LENGTHS, 5).to(torch.device("cpu"), torch.float32)).isfinite().all()


def test_dropout_falls_on_the_context_vectors():
    network, batch = paper_network(5), random_batch(LENGTHS, 5)
    nothing_kept = torch.zeros(NEURONS, 5, len(batch))
    torch.testing.assert_close(
        network.decide(network.pool(batch), nothing_kept), network.bias.expand(-1, len(batch))
    )


def test_the_pieces_of_a_batch_answer_as_the_whole_does():
    network, batch = tuned_network(), random_batch(LENGTHS, 4, categories=2)
    pieces = [network(piece) for piece in batch.cut([0, 1, 4, 5])]
    torch.testing.assert_close(torch.cat(pieces, 1), network(batch))
