import numpy as np
import pytest
import torch

from swanpath.domain.training import config_for
from swanpath.nn.baselines import Arnn
from swanpath.nn.batch import Batch, Inputs
from swanpath.nn.layers import Initialiser
from swanpath.training.oversampling import OversamplingTrainer, oversampled
from swanpath.training.snapshot import Snapshot
from tests.support.api import ok, refusal, send, sqlite_only
from tests.support.data import CPU, market, parsed


def batch_of(journeys):
    """From a [touches, inputs] tensor for each journey."""
    numbers = torch.cat(journeys).T
    none = Inputs.none(numbers.shape[1])
    lengths = torch.tensor([len(one) for one in journeys])
    ages = torch.zeros(numbers.shape[1])
    return Batch(Inputs(none.tokens, numbers), none, ages, Inputs.none(len(journeys)), lengths)


def journeys_between(low, high, count, lengths=(3, 9)):
    rng = np.random.default_rng(count)
    return [
        torch.tensor(rng.uniform(low, high, (rng.integers(*lengths), 2)), dtype=torch.float32)
        for _ in range(count)
    ]


def test_arnn_is_an_lstm_with_attention_conditioned_on_the_last_touch():
    network, journeys = Arnn(2, Initialiser(1, seed=3)), journeys_between(0, 1, 5)
    pooled = network.pool(batch_of(journeys))
    logits, attention = [], []
    for touches in journeys:
        encoded = (touches @ network.encoder_weight[0].T + network.encoder_bias[0].T).tanh()
        states, last = network.lstm(encoded)[0], encoded[-1]
        assert (encoded.shape[1], states.shape[1]) == (8, 32)
        both = torch.cat([states, last.expand(len(touches), -1)], 1)
        energy = network.energy
        shares = (
            (both @ energy.weight[0].T + energy.bias[0].T).tanh() @ energy.reader[0, 0, 0]
        ).softmax(0)
        hidden = (
            network.head_weight[0] @ torch.cat([shares @ states, last]) + network.head_bias[0, :, 0]
        )
        logits.append(network.output[0] @ hidden.relu() + network.bias[0])
        attention.append(shares)
    torch.testing.assert_close(network.decide(pooled)[0], torch.cat(logits))
    torch.testing.assert_close(pooled.attention[0], torch.cat(attention))


def test_the_seed_alone_decides_where_arnn_starts():
    first, second = (Arnn(2, Initialiser(1, seed=3)).state_dict() for _ in range(2))
    torch.testing.assert_close(first, second)


@pytest.mark.parametrize("others", [(0.4, 1), (50, 51)], ids=["mingled", "far apart"])
@pytest.mark.parametrize("converters_are_fewer", [True, False])
def test_made_up_journeys_lie_among_those_of_the_smaller_class(others, converters_are_fewer):
    real = batch_of(journeys_between(0.5, 0.9, 40) + journeys_between(*others, 760))
    converted = (np.arange(800) < 40) == converters_are_fewer
    balanced, labels = oversampled(real, converted, seed=0)

    assert (labels == converters_are_fewer).mean() == pytest.approx(0.48, abs=0.02)
    assert (labels[:800] == converted).all()
    assert (labels[800:] == converters_are_fewer).all()
    assert torch.equal(balanced.take(torch.arange(800)).touches.numbers, real.touches.numbers)
    made_up = balanced.take(torch.arange(800, len(balanced)))
    assert 0.5 <= made_up.touches.numbers.min() < made_up.touches.numbers.max() <= 0.9
    assert set(made_up.lengths.tolist()) <= set(real.lengths[:40].tolist())
    assert len(made_up.touches.numbers.unique()) > 1000


def test_balanced_data_is_left_as_it_is():
    real = batch_of(journeys_between(0, 1, 100))
    assert oversampled(real, np.arange(100) < 49, seed=0)[0] is real


@pytest.mark.parametrize("count", [1, 10**6])
def test_every_batch_has_the_same_share_of_converters_and_no_held_out_user(count):
    config = config_for("swan")
    journeys = parsed([one | {"count": count} for one in market(3000)])
    snapshot = Snapshot.freeze(journeys, config)
    trainer = OversamplingTrainer(snapshot, config, 0, CPU, lambda: None)
    objective = trainer._course(trainer._new_learner()).objective
    # A sure "no" costs something for converters alone.
    labels = [
        objective(rows, torch.full([len(rows)], -50.0), None) > 1 for rows in trainer.batches()
    ]
    assert all(len(one) <= 1025 and abs(one.float().mean() - 0.48) < 0.03 for one in labels)
    if count == 1:
        assert (
            sum((~one).sum() for one in labels)
            == snapshot.training[~snapshot.table.converted].sum()
        )


@sqlite_only
@pytest.mark.parametrize("kind", ["swan", "arnn"])
def test_the_single_networks_keep_the_thesis_settings(client, kind):
    send(client, market(1000))
    for name, value in {"members": 5, "preset": "tuned", "loss": "delayed-mixture"}.items():
        assert f"leave {name} out" in refusal(
            client.post("/models", json={"kind": kind, name: value})
        )
    model = ok(client.post("/models", json={"kind": kind}), 202)
    wanted = {"preset": "paper", "members": 1, "epochs": 7, "loss": "log"}
    assert wanted.items() <= model["config"].items()
