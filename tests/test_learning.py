"""Models trained on data whose true probabilities are known."""

import itertools

import numpy as np
import pytest
import torch

from swanpath.columnar.table import tabulate
from swanpath.domain.training import TrainingConfig
from swanpath.model.encoder import Encoder
from swanpath.training.members import train_member
from swanpath.training.snapshot import Snapshot
from tests.support.data import (
    CPU,
    EFFECTS,
    QUICK,
    attribute_journeys,
    market,
    parsed,
    path,
    trained,
    true_probability,
)


def probabilities(model, journeys):
    return model.member_probabilities(tabulate(parsed(journeys))).mean(0)


def truths(journeys):
    return np.array([true_probability([t["channel"] for t in j["touchpoints"]]) for j in journeys])


def test_probabilities_are_on_the_real_scale(tuned_model):
    fresh = market(3000, seed=1)
    predicted, true = probabilities(tuned_model, fresh), truths(fresh)
    assert predicted.sum() / true.sum() == pytest.approx(1, abs=0.05)
    assert np.abs(predicted - true).mean() < 0.015
    dropout = tuned_model.dropout_probabilities(tabulate(parsed(fresh[:500])))
    assert dropout.shape == (1000, 500)
    assert dropout.mean() / true[:500].mean() == pytest.approx(1, abs=0.1)


def test_the_paper_preset_learns_and_has_one_dimension_for_each_input():
    model = trained(market(8000), members_only=True, preset="paper", members=3)
    assert model.networks.members.width == 2
    fresh = [journey for journey in market(3000, seed=1) if len(journey["touchpoints"]) >= 3]
    predicted, true = probabilities(model, fresh), truths(fresh)
    assert predicted.sum() / true.sum() == pytest.approx(1, abs=0.1)
    assert np.corrcoef(predicted, true)[0, 1] > 0.3


@pytest.mark.parametrize("people", [20_000, 1e9])
def test_a_path_table_is_learned_from_its_counts(people):
    paths = [p for length in (1, 2, 3) for p in itertools.product(EFFECTS, repeat=length)]
    rows = [
        path(*channels, id=f"{channels} {converted}", converted=converted, count=people * share)
        for channels in paths
        for converted, share in [
            (True, true_probability(channels)),
            (False, 1 - true_probability(channels)),
        ]
    ]
    model = trained(rows, members_only=True, members=2)
    assert probabilities(model, rows) == pytest.approx(truths(rows), rel=0.15)


def test_conversions_may_be_the_larger_class():
    flipped = [journey | {"converted": not journey["converted"]} for journey in market(5000)]
    model = trained(flipped, members_only=True, **QUICK)
    assert probabilities(model, flipped).mean() == pytest.approx(
        1 - truths(flipped).mean(), abs=0.02
    )


def test_numbers_categories_and_context_are_all_learned():
    rng = np.random.default_rng(0)

    def journey(seconds, device, segment, **fields):
        features = {"seconds": seconds, "device": device}
        touch = {"channel": "video", "features": features}
        return {"touchpoints": [touch], "context": {"segment": segment}, **fields}

    journeys = []
    for n in range(6000):
        seconds = float(rng.lognormal(2, 2))
        device, segment = rng.choice(["phone", "tv"]).item(), rng.choice(["new", "old"]).item()
        chance = (
            0.03
            * (1 + 2 * (seconds > 8))
            * (1 + 2 * (device == "tv"))
            * (1 + 2 * (segment == "old"))
        )
        journeys.append(
            journey(seconds, device, segment, id=str(n), converted=bool(rng.random() < chance))
        )
    asked = [(1, "phone", "new"), (1e15, "phone", "new"), (1, "tv", "new"), (1, "phone", "old")]
    plain, *lifted = probabilities(
        trained(journeys, members_only=True, members=2, epochs=8), [journey(*row) for row in asked]
    )
    assert all(2 < probability / plain < 8 for probability in lifted)


def test_journeys_of_one_and_of_hundreds_of_touches_with_and_without_times():
    long = [path(*["weak"] * 400, id=f"long{n}", converted=n % 2 == 0) for n in range(12)]
    model = trained(market(1000) + long, **QUICK)
    asked = parsed([path("weak"), path(*["weak", "strong"] * 1000), market(1)[0]])
    for result in attribute_journeys(model, asked, ["incremental", "ensemble", "mc_dropout"]):
        assert 0 < result.probability < 1
        assert sum(touch.attention_credit for touch in result.touchpoints) == pytest.approx(1)


def test_the_order_of_the_data_and_the_trip_through_bytes_change_nothing():
    config, journeys = TrainingConfig(**QUICK), market(1000)
    first = Snapshot.freeze(parsed(journeys), config)
    second = Snapshot.from_bytes(Snapshot.freeze(parsed(journeys[::-1]), config).to_bytes())
    one, two, other = (
        train_member(snapshot, config, number, CPU).weights
        for snapshot, number in [(first, 0), (second, 0), (first, 1)]
    )
    assert all(torch.equal(one[name], two[name]) for name in one)
    assert not torch.equal(one["output"], other["output"])


def test_nothing_about_held_out_users_reaches_the_model():
    journeys = market(1500)
    snapshot = Snapshot.freeze(parsed(journeys), TrainingConfig())
    held = {snapshot.table.id_of(row) for row in np.flatnonzero(snapshot.held_out)}
    changed = [
        path("secret", id=j["id"], user_id=j["user_id"], converted=not j["converted"])
        if j["id"] in held
        else j
        for j in journeys
    ]
    first, second = trained(journeys, **QUICK), trained(changed, **QUICK)
    assert first.manifest == second.manifest
    assert (probabilities(first, journeys) == probabilities(second, journeys)).all()


def test_empty_journeys_and_touches_after_the_conversion_stay_out_of_training():
    late = {
        "id": "late",
        "converted_at": 100,
        "touchpoints": [{"channel": "weak", "time": 100}, {"channel": "receipt", "time": 101}],
    }
    extra = [late, path(id="unattributed", converted=True), path(id="nothing")]
    table = Snapshot.freeze(parsed(market(500) + extra), TrainingConfig()).table
    assert len(table) == 501
    assert "receipt" not in table.touch_columns["channel"].labels


@pytest.mark.parametrize(("dead_starts", "stays_dead"), [(8, False), (99, True)])
def test_a_dead_relu_is_detected_and_started_again(monkeypatch, dead_starts, stays_dead):
    new_network, starts = Encoder.new_network, itertools.count()

    def rigged(self, **options):
        network = new_network(self, **options)
        # With no positions, inputs are never negative, so the output's sign decides the ReLU.
        network.gamma.data.zero_()
        network.output.data.fill_(-1 if next(starts) < dead_starts else 1)
        return network

    monkeypatch.setattr(Encoder, "new_network", rigged)
    config = TrainingConfig(preset="paper", epochs=2)
    member = train_member(Snapshot.freeze(parsed(market(1000)), config), config, 0, CPU)
    assert member.history.dead == stays_dead


def test_without_times_a_position_does_not_take_the_credit_of_the_touch_before():
    seen = {
        ("display",): (60, 5900),
        ("search",): (310, 4700),
        ("email",): (140, 4800),
        ("display", "search"): (410, 3200),
        ("email", "search"): (520, 2900),
    }
    rows = [
        path(*channels, id=f"{channels} {converted}", converted=converted, count=count)
        for channels, counts in seen.items()
        for converted, count in zip((True, False), counts, strict=True)
    ]
    model = trained(rows, members_only=True, members=2)
    (result,) = attribute_journeys(model, parsed([path("display", "search")]), ["incremental"])
    # Display lifts 6.2% to 11.4%, and adds between nothing and 1% alone: 0.23 to 0.27.
    assert result.touchpoints[0].incremental_credit == pytest.approx(0.25, abs=0.06)
    assert result.warnings == []
