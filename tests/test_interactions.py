"""The journey layer, on data where a rule over the whole journey decides."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit

from swanpath.columnar.table import tabulate
from swanpath.domain.training import TrainingConfig
from swanpath.model.ensemble import Networks
from swanpath.schemas.attribution import DEFAULT_PARTS
from swanpath.training import assembly
from swanpath.training.assembly import assemble
from swanpath.training.members import part_of, train_member
from swanpath.training.snapshot import Snapshot
from swanpath.training.warm_start import inherited
from tests.support.api import ok, refusal, run_jobs, send, sqlite_only, train
from tests.support.data import CPU, EFFECTS, attribute_journeys, market, parsed, timed

CONFIG = TrainingConfig(members=2, epochs=6, dropout_passes=50, interactions=True)


def chance(journey, rule=2.0):
    """People who end on the device that they began on buy more."""
    touches = journey["touchpoints"]
    stayed = touches[0]["features"]["device"] == touches[-1]["features"]["device"]
    return expit(-4.5 + sum(EFFECTS[touch["channel"]] for touch in touches) + rule * stayed)


def on_devices(size, seed=0, rule=2.0):
    rng, journeys = np.random.default_rng(seed), []
    for number in range(size):
        journey = timed(*rng.choice(list(EFFECTS), rng.integers(2, 6)).tolist(), id=f"j{number}")
        for touch in journey["touchpoints"]:
            touch["features"] = {"device": "abc"[rng.integers(3)], "seconds": rng.random()}
        journeys.append(journey | {"converted": bool(rng.random() < chance(journey, rule))})
    return journeys


@pytest.fixture(scope="module")
def snapshot():
    return Snapshot.freeze(parsed(on_devices(8000)), CONFIG)


@pytest.fixture(scope="module")
def weights(snapshot):
    return [train_member(snapshot, CONFIG, n, CPU).weights for n in range(CONFIG.networks)]


@pytest.fixture(scope="module")
def model(snapshot, weights):
    return assemble(snapshot, CONFIG, weights, CPU)


def test_it_learns_the_rule_on_the_real_scale(model):
    fresh = on_devices(1500, seed=1)
    table, true = tabulate(parsed(fresh)), np.array([chance(journey) for journey in fresh])
    stayed = true > [chance(journey, rule=0) for journey in fresh]
    for samples in (model.member_probabilities(table), model.dropout_probabilities(table)):
        predicted = samples.mean(0)
        assert predicted.sum() / true.sum() == pytest.approx(1, abs=0.1)
        # In truth about four times, and once for a model that is blind to the rule.
        assert predicted[stayed].mean() > 1.8 * predicted[~stayed].mean()


def test_swan_learns_as_it_would_alone(snapshot, weights):
    alone = train_member(snapshot.without_layer, CONFIG, 0, CPU).weights
    beside = part_of(weights[0], "swan")
    assert all(torch.equal(alone[name], beside[name]) for name in alone)


def test_credit_adds_up_and_passes_over_the_useless_channel(model):
    journeys = [journey for journey in on_devices(2000, seed=2) if journey["converted"]]
    journeys.append({"touchpoints": journeys[0]["touchpoints"][-1:] * 12})
    empty, *results = attribute_journeys(model, parsed([timed(), *journeys]), ["incremental"])
    credit = dict.fromkeys(EFFECTS, 0.0)
    for result in results:
        assert result.baseline_share == pytest.approx(empty.probability / result.probability, 1e-5)
    for touch in [touch for result in results[:-1] for touch in result.touchpoints]:
        credit[touch.channel] += touch.incremental_credit
    assert credit["strong"] > 2 * credit["weak"] > 0
    assert abs(credit["useless"]) < 0.1 * credit["strong"]


def test_an_answer_does_not_depend_on_its_company(model):
    one_touch = {"touchpoints": on_devices(1)[0]["touchpoints"][:1]}
    journeys = parsed([*on_devices(3, seed=3), timed(), one_touch, timed("new", "weak"), timed()])

    def numbers(result):
        credit = [touch.incremental_credit for touch in result.touchpoints]
        return [result.probability, result.uncertainty.mc_dropout.mean, *credit]

    for journey, together in zip(
        journeys, attribute_journeys(model, journeys, DEFAULT_PARTS), strict=True
    ):
        (alone,) = attribute_journeys(model, [journey], DEFAULT_PARTS)
        assert numbers(alone) == pytest.approx(numbers(together), abs=1e-9)


def test_an_update_starts_from_the_same_answers_and_learns_a_new_channel(snapshot, weights, model):
    old, new = on_devices(6000), on_devices(800, seed=4)
    for number, journey in enumerate(new):
        journey["touchpoints"][-1] |= {"channel": "podcast", "campaign": "launch"}
        journey |= {"id": f"new{number}", "converted": number % 2 == 0}
    later = Snapshot.freeze(parsed(old + new), CONFIG).continuing(snapshot.encoder, None)
    starts = [inherited(one, snapshot.encoder, later.encoder) for one in weights]
    table = tabulate(parsed(old[:50]))
    before = Networks(CONFIG, later.encoder, starts, CPU).member_logits(table)
    assert before == pytest.approx(model.networks.member_logits(table))

    updated = [train_member(later, CONFIG, n, CPU, start=s).weights for n, s in enumerate(starts)]
    predicted = assemble(later, CONFIG, updated, CPU).member_probabilities(tabulate(parsed(new)))
    assert predicted.mean() == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("rule", [2.0, 0.0])
def test_the_trial_keeps_the_layer_only_where_it_helps(rule):
    config = replace(CONFIG, epochs=4, interactions=None)
    settled = assembly.with_layer_decided(
        Snapshot.freeze(parsed(on_devices(6000, rule=rule)), config), CPU
    )
    assert settled.config.interactions is settled.encoder.interactions is bool(rule)


@sqlite_only
def test_the_option_over_http(client):
    send(client, market(1200))
    assert train(client, members=1, epochs=1)["config"]["interactions"] is False
    forced = train(client, members=1, epochs=1, interactions=True)
    update = ok(client.post(f"/models/{forced['id']}/update"), 202)
    run_jobs(client.app.state.service)
    asked = {"model_id": update["id"], "journeys": [timed("strong")], "include": ["neurons"]}
    assert ok(client.post("/attribute", json=asked))["results"][0]["neurons"][
        "total"
    ] == pytest.approx([1])
    assert ok(client.get(f"/models/{update['id']}"))["config"]["interactions"] is True
    refused = client.post("/models", json={"kind": "logistic", "interactions": True})
    assert "interactions" in refusal(refused)
