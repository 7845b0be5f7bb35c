"""The answer for one journey."""

import itertools

import numpy as np
import pytest
import torch

from swanpath.attribution import shapley
from swanpath.attribution.novelty import Novelty
from swanpath.columnar.table import tabulate
from swanpath.model.encoder import Encoder
from swanpath.nn.batch import Batch
from tests.support.data import CPU, EFFECTS, START, attribute_journeys, market, parsed, path, timed

EVERYTHING = ["incremental", "ensemble", "mc_dropout", "distributions", "neurons"]


def answer(model, journey, parts=EVERYTHING):
    return attribute_journeys(model, parsed([journey]), parts)[0]


def numbers_in(document):
    if isinstance(document, dict):
        document = list(document.values())
    if isinstance(document, list | tuple):
        return [number for part in document for number in numbers_in(part)]
    return [document] if isinstance(document, float) else []


def mixed(length):
    return timed(*np.random.default_rng(length).choice(list(EFFECTS), length).tolist())


@pytest.mark.parametrize("length", [1, 2, 7, 8, 30, 300])
def test_the_parts_add_up(tuned_model, length):
    result = answer(tuned_model, mixed(length))
    touches = result.touchpoints
    assert sum(touch.attention_credit for touch in touches) == pytest.approx(1)
    assert result.baseline_share + sum(t.incremental_credit for t in touches) == pytest.approx(1)
    assert result.probability == result.uncertainty.ensemble.mean
    assert result.probability == pytest.approx(np.mean(result.distributions.ensemble))
    assert result.uncertainty.mc_dropout.std == pytest.approx(
        np.std(result.distributions.mc_dropout)
    )
    assert np.sum(result.neurons.attention, axis=1) == pytest.approx([1] * 4)
    assert sum(result.neurons.total) == pytest.approx(1)


def test_an_answer_does_not_depend_on_the_rest_of_the_request(tuned_model):
    journeys = [*market(600, seed=5), mixed(12), path("new"), path(), mixed(200)]
    together = attribute_journeys(tuned_model, parsed(journeys), EVERYTHING)
    for row in (0, 251, 599, 600, 601, 602, 603):
        alone = answer(tuned_model, journeys[row]).model_dump()
        assert numbers_in(together[row].model_dump()) == pytest.approx(numbers_in(alone), abs=1e-9)


def test_credit_follows_the_true_effects(tuned_model):
    result = answer(tuned_model, timed("strong", "useless", "weak"))
    strong, useless, weak = (touch.incremental_credit for touch in result.touchpoints)
    # The Shapley values of the true probability are 0.57, 0 and 0.20, with a baseline of 0.23.
    assert (strong, useless, weak) == pytest.approx((0.57, 0, 0.20), abs=0.07)
    assert result.baseline_share == pytest.approx(0.23, abs=0.07)


def test_exact_credit_is_the_mean_gain_over_every_order_of_arrival(tuned_model):
    table = tabulate(parsed([mixed(4)]))
    whole = tuned_model.manifest.encoder.encode(table).to(CPU, torch.float64)

    def worth(present):
        kept = torch.tensor(sorted(present), dtype=torch.int64)
        part = Batch(
            whole.touches.take(kept),
            whole.timing.take(kept),
            whole.ages[kept],
            whole.context,
            torch.tensor([len(kept)]),
        )
        part.__dict__["positions"] = kept  # The touches that remain keep their places.
        return tuned_model.manifest.calibration(tuned_model.networks.members(part).numpy())[:, 0]

    expected = np.zeros((8, 4))
    for order in itertools.permutations(range(4)):
        for place, touch in enumerate(order):
            expected[:, touch] += (worth(order[: place + 1]) - worth(order[:place])) / 24
    assert shapley.shapley(tuned_model, table) == pytest.approx(expected, abs=1e-6)
    result = answer(tuned_model, mixed(4))
    assert result.baseline_share * result.probability == pytest.approx(worth([]).mean(), 1e-5)


def test_sampled_credit_is_close_to_exact(tuned_model, monkeypatch):
    sampled = [touch.incremental_credit for touch in answer(tuned_model, mixed(10)).touchpoints]
    monkeypatch.setattr(shapley, "EXACT_UP_TO", 10)
    exact = [touch.incremental_credit for touch in answer(tuned_model, mixed(10)).touchpoints]
    assert sampled != exact
    assert sampled == pytest.approx(exact, abs=0.01)


def test_review_is_needed_exactly_when_the_interval_holds_the_threshold(tuned_model):
    results = attribute_journeys(tuned_model, parsed(market(1000, seed=2)), ["ensemble"])
    intervals = [result.uncertainty.ensemble.interval for result in results]
    expected = [low <= tuned_model.threshold <= high for low, high in intervals]
    assert [result.uncertainty.needs_review for result in results] == expected
    assert 0 < sum(expected) < len(expected) / 2


def test_an_unseen_channel_gets_a_warning_and_a_wide_interval(tuned_model):
    known, unseen = answer(tuned_model, timed("weak")), answer(tuned_model, timed("podcast"))
    assert known.warnings == []
    assert "'podcast' was never seen in training" in unseen.warnings[0]
    assert unseen.uncertainty.ensemble.std > 3 * known.uncertainty.ensemble.std


def test_a_touch_after_the_conversion_gets_nothing(tuned_model):
    result = answer(tuned_model, timed("weak", "strong", converted_at=START + 1))
    assert [touch.attention_credit for touch in result.touchpoints] == pytest.approx([1, 0])
    assert result.touchpoints[1].incremental_credit == 0
    assert result.probability == answer(tuned_model, timed("weak")).probability
    assert "after the conversion" in result.warnings[0]


def test_an_empty_journey_is_all_baseline(tuned_model):
    empty, other = answer(tuned_model, path()), answer(tuned_model, timed("strong"))
    assert empty.baseline_share == pytest.approx(1)
    assert empty.probability == pytest.approx(other.baseline_share * other.probability)


@pytest.mark.parametrize(
    ("journey", "warning"),
    [
        (path("weak"), "time is missing"),
        (mixed(6), "trained on journeys of 1 to 5 touches"),
        (timed("weak", context={"age": 3}), "context.age is not an input"),
    ],
)
def test_what_training_never_showed_is_named(tuned_model, journey, warning):
    assert any(warning in text for text in answer(tuned_model, journey, []).warnings)


@pytest.mark.parametrize("preset", ["tuned", "paper"])
def test_a_batch_has_the_warnings_of_its_journeys_one_by_one(preset):
    rng = np.random.default_rng(0)

    def drawn(odd):
        """Returns a journey, each part of which is unlike the usual with that chance."""

        def pick(usual, *others):
            return others[rng.integers(len(others))] if rng.random() < odd else usual

        step, is_timed = pick(3600, 10**6), pick(True, False)
        touches = [
            {
                "channel": pick("A", "new"),
                "time": START + n * step if is_timed else None,
                "campaign": pick(rng.choice(["spring", None]), "new"),
                "kind": pick(None, "click"),
                "features": pick({"bid": int(rng.integers(3))}, {"bid": 9}, {}, {"bid": 1, "x": 1}),
            }
            for n in range(pick(int(rng.integers(2, 4)), 0, 1, 5))
        ]
        context = pick({"land": "DE"}, {"land": "FR"}, {}, {"land": "DE", "age": 3})
        return {"touchpoints": touches, "context": context, "converted_at": pick(None, START + 1)}

    seen, asked = (
        tabulate(parsed(drawn(0) for _ in range(100))),
        parsed(drawn(0.05) for _ in range(600)),
    )
    novelty = Novelty(Encoder.fit(preset, seen, np.ones(len(seen))))
    expected = [novelty.warnings(one) for one in asked]
    assert novelty.of_each(asked, tabulate(asked)) == expected
    assert len({text for one in expected for text in one}) >= 10
