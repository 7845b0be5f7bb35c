import math

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn import metrics as reference

from swanpath.attribution.uncertainty import distribution_of_one, spreads
from swanpath.columnar.table import tabulate
from swanpath.model.scaling import Labels, PlattScaling
from swanpath.training.metrics import loss_gap, measure, score
from tests.support.data import parsed, path


def test_scores_of_a_small_case_worked_out_by_formula():
    converted = np.array([True, True, False, False, False])
    balanced = np.array([0.9, 0.4, 0.6, 0.2, 0.1])
    real = balanced / 2
    scores = score(real, balanced, Labels(converted, np.ones(5)))
    loss = -math.log(0.45 * 0.2 * 0.7 * 0.9 * 0.95) / 5
    base_loss = -(0.4 * math.log(0.4) + 0.6 * math.log(0.6))
    assert scores.model_dump() == pytest.approx(
        {
            "accuracy": 3 / 5,
            "precision": 0.4 * 1 / 2 + 0.6 * 2 / 3,
            "recall": 3 / 5,
            "f1": 0.4 * 1 / 2 + 0.6 * 2 / 3,
            "auc_roc": 5 / 6,
            "pr_auc": (1 + 2 / 3) / 2,
            "log_loss": loss,
            "rce": 100 * (base_loss - loss) / base_loss,
            "predicted_over_actual": 1.1 / 2,
            "calibration_error": (0.55 + 0.8 + 0.3 + 0.1 + 0.05) / 5,
        }
    )


def test_a_count_weighs_as_much_as_repeating_the_journey():
    rng = np.random.default_rng(0)
    real, converted, counts = rng.random(40), rng.random(40) < 0.4, rng.integers(1, 6, 40)
    weighted = score(real, real, Labels(converted, counts.astype(float)))
    real, converted = np.repeat(real, counts), np.repeat(converted, counts)
    repeated = score(real, real, Labels(converted, np.ones(len(real))))
    assert weighted.model_dump() == pytest.approx(repeated.model_dump())


@pytest.mark.parametrize("highest", [1, 0.4])
def test_scores_equal_scikit_learn_s_with_weights_and_ties(highest):
    rng = np.random.default_rng(0)
    real, counts = (highest * rng.random(300)).round(1), rng.uniform(0.1, 5, 300)
    converted = rng.random(300) < real
    ours, weights = score(real, real, Labels(converted, counts)), {"sample_weight": counts}
    *by_class, _ = reference.precision_recall_fscore_support(
        converted, real > 0.5, average="weighted", zero_division=0, **weights
    )
    assert [ours.precision, ours.recall, ours.f1] == pytest.approx(by_class)
    assert ours.auc_roc == pytest.approx(reference.roc_auc_score(converted, real, **weights))
    assert ours.pr_auc == pytest.approx(
        reference.average_precision_score(converted, real, **weights)
    )


def test_the_band_is_of_the_members_own_scores():
    converted = np.array([True, False])
    logits = np.array([[1.0, -1.0]] * 8 + [[-1.0, 1.0]] * 3)
    metrics = measure(logits, PlattScaling(slope=1, intercept=-2), Labels(converted, np.ones(2)))
    assert (metrics.accuracy, metrics.auc_roc) == (1, 1)
    assert metrics.members["accuracy"].model_dump() == {"mean": 8 / 11, "p10": 0, "p90": 1}


def test_calibration_recovers_the_line_and_ignores_unusable_networks():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, 100_000)
    converted = rng.random(len(logits)) < expit(0.7 * logits - 3)
    both = np.stack([logits, 50 * converted])
    usable = np.array([[True], [False]]).repeat(len(logits), 1)
    fitted = PlattScaling.fit(both, usable, Labels(converted, np.ones(len(logits))))
    assert (fitted.slope, fitted.intercept) == pytest.approx((0.7, -3), abs=0.05)
    assert fitted.threshold == fitted(logit(0.5))


def test_disagreement_is_epistemic_and_a_shared_doubt_is_aleatoric():
    split, doubtful = spreads(np.array([[0.0, 0.5], [1.0, 0.5]]))
    assert (split.epistemic, split.aleatoric, split.std) == pytest.approx((1, 0, 0.5))
    assert (doubtful.epistemic, doubtful.aleatoric, doubtful.std) == pytest.approx((0, 1, 0))


def test_the_interval_holds_ninety_percent():
    assert distribution_of_one(np.linspace(0, 1, 101)).interval == pytest.approx((0.05, 0.95))


def test_a_histogram_of_equal_values_stays_between_zero_and_one():
    histogram = distribution_of_one(np.full(7, 0.01)).histogram
    assert 0 <= histogram.edges[0] <= 0.01 <= histogram.edges[-1] <= 1
    assert sum(histogram.counts) == 7


def test_one_users_many_journeys_are_not_many_observations():
    def gap(user_of):
        journeys = [path("a", id=str(n), user_id=user_of(n)) for n in range(200)]
        first = np.where(np.arange(200) < 100, 0.6, 0.05)
        table = tabulate(parsed(journeys))
        return loss_gap(first, np.full(200, 0.1), table, Labels(table.converted, np.ones(200)))

    assert gap(lambda n: f"u{n}").first_is_worse
    assert not gap(lambda n: f"u{n // 100}").first_is_worse


def test_the_thinned_curves_keep_their_areas():
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 1.5, (1, 5_000))
    converted = rng.random(5_000) < expit(logits[0])
    labels = Labels(converted, rng.integers(1, 4, 5_000).astype(float))
    metrics = measure(logits, PlattScaling(slope=1, intercept=0), labels)
    roc, pr = metrics.roc_curve, metrics.pr_curve
    assert max(len(roc.x), len(pr.x)) <= 80
    assert np.trapezoid(roc.y, roc.x) == pytest.approx(metrics.auc_roc, abs=0.002)
    assert np.diff([0, *pr.x]) @ pr.y == pytest.approx(metrics.pr_auc, abs=0.01)
