"""A model's compiled answers equal those of plain PyTorch in double precision."""

import numpy as np
import pytest
import torch

from swanpath.attribution.attention import attend
from swanpath.attribution.shapley import shapley
from swanpath.columnar.table import tabulate
from swanpath.domain.journey import Journey, Touch
from swanpath.domain.training import TrainingConfig
from swanpath.model.encoder import Encoder
from swanpath.model.ensemble import Manifest, Model, Networks
from swanpath.model.scaling import PlattScaling
from tests.support.data import CPU

# More than one run of lanes, and not a whole number of them.
MEMBERS, PASSES = 18, 21


def journeys(rng, lengths, with_features):
    for length in lengths:
        touches = [
            Touch(f"c{rng.integers(4)}", time)
            for time in np.cumsum(rng.exponential(9000, length)).tolist()
        ]
        for touch in touches if with_features else ():
            touch.campaign, touch.features = f"k{rng.integers(3)}", {"bid": rng.normal()}
        context = {"land": f"l{rng.integers(3)}", "age": rng.normal()} if with_features else {}
        yield Journey(touches, context=context)


@pytest.fixture(
    scope="module", params=[(False, False), (False, True), (True, False), (True, True)], ids=str
)
def case(request):
    """A compiled model and a plain one, whose every weight matters; and journeys for them."""
    interactions, with_features = request.param
    rng = np.random.default_rng(0)
    seen = tabulate(journeys(rng, rng.integers(1, 7, 100), with_features))
    encoder = Encoder.fit("tuned", seen, np.ones(len(seen)))
    encoder.interactions, weights = interactions, []
    for seed in range(MEMBERS + 1):
        own = encoder.new_network(seed=seed).state_dict()
        noise = {name: rng.normal(0, 0.1, one.shape).astype("f4") for name, one in own.items()}
        weights.append({name: own[name] + torch.from_numpy(noise[name]) for name in own})
    config = TrainingConfig(members=MEMBERS, dropout_passes=PASSES)
    scaling = PlattScaling(slope=1, intercept=-1)
    manifest = Manifest(
        config=config, encoder=encoder, calibration=scaling, dropout_calibration=scaling
    )
    compiled, plain = (Networks(config, encoder, weights, CPU, one) for one in (False, True))
    assert (compiled.stack is None, plain.stack is None) == (False, True)
    asked = tabulate(journeys(rng, [3, 0, 1, 2, 7, 3, 9, 9, 40], with_features))
    return Model(manifest, compiled), Model(manifest, plain), asked


def answers(model, table):
    attention = attend(model.networks, table)
    by_journey = {
        "members": model.member_probabilities(table),
        "passes": model.dropout_probabilities(table),
        "few passes": model.manifest.calibration(model.networks.dropout_logits(table, 5)),
        "attended": model.manifest.calibration(attention.logits),
        "neurons": np.nan_to_num(attention.neuron_weights),
    }
    by_touch = {
        "attention": attention.credit,
        "by neuron": attention.by_neuron,
        "shapley": shapley(model, table),
        "marginal": shapley(model, table, marginal=True),
    }
    return by_journey, by_touch


def test_they_agree(case):
    compiled, plain, table = case
    for ours, reference in zip(answers(compiled, table), answers(plain, table), strict=True):
        for name, expected in reference.items():
            assert expected.std() > 1e-3
            np.testing.assert_allclose(ours[name], expected, 0, 5e-6, err_msg=name)


def test_an_answer_has_the_same_bits_in_any_batch(case):
    compiled, _, table = case
    many = table.take(np.arange(2_000) % len(table))
    together = attend(compiled.networks, many)
    for row in range(len(many) - len(table), len(many)):
        alone = attend(compiled.networks, many.take(np.array([row])))
        assert (alone.logits[:, 0] == together.logits[:, row]).all()
        assert (alone.credit == together.credit[:, many.owners == row]).all()
