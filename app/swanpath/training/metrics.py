"""How well a model predicts held-out journeys, and whether another does measurably better.

Every figure is weighted by counts. A test holds them to scikit-learn, which is slow to import.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from swanpath.columnar.arrays import Bools, Floats, Ints
from swanpath.columnar.table import JourneyTable
from swanpath.domain.training import MIN_PER_CLASS
from swanpath.model.scaling import Labels, PlattScaling, log_losses
from swanpath.schemas.models import Band, CalibrationBin, Curve, Metrics, Scores

_CALIBRATION_BINS = 10
_CURVE_POINTS = 80

_STANDARD_ERRORS = 1.96  # The normal's two-sided 95% point.
_TINY = 1e-300


def measure(logits: Floats, scaling: PlattScaling, labels: Labels) -> Metrics:
    """Returns the metrics of `logits` [members, journeys]. Both classes must be present."""
    real, balanced = scaling(logits), expit(logits)
    each = [score(*one, labels).model_dump() for one in zip(real, balanced, strict=True)]
    roc, precision_recall = _curves(real.mean(0), labels)
    return Metrics(
        **score(real.mean(0), balanced.mean(0), labels).model_dump(),
        held_out_journeys=labels.counts.sum(),
        held_out_conversions=labels.counts[labels.positive].sum(),
        calibration=_calibration_bins(real.mean(0), labels),
        members={name: _band([scores[name] for scores in each]) for name in Scores.model_fields},
        roc_curve=roc,
        pr_curve=precision_recall,
    )


def score(real: Floats, balanced: Floats, labels: Labels) -> Scores:
    """Returns the scores. A young journey is no sure negative, so predictions are cut to what could
    be seen so far, and in the rankings a negative weighs only as much as it is mature."""
    converted, counts, called = labels.positive, labels.counts, balanced > 0.5
    weights = _ranking_weights(labels)
    precision, recall, f1 = _mean_over_classes(converted, called, weights)
    false, true = _ranked(real, labels)
    bins = _calibration_bins(real, labels)
    return Scores(
        accuracy=np.average(called == converted, weights=weights),
        precision=precision,
        recall=recall,
        f1=f1,
        auc_roc=np.trapezoid(true / true[-1], false / false[-1]),
        pr_auc=np.diff(true) @ (true / (false + true).clip(_TINY))[1:] / true[-1],
        log_loss=labels.log_loss(real),
        rce=rce(real, labels),
        predicted_over_actual=counts @ labels.chance(real) / counts[converted].sum(),
        calibration_error=sum(b.journeys * abs(b.predicted - b.actual) for b in bins)
        / counts.sum(),
    )


def rce(real: Floats, labels: Labels) -> float:
    """Returns the relative cross entropy: the per cent less log loss than the base rate has."""
    of_base_rate = labels.log_loss(np.full(len(real), labels.base_rate()))
    return 100 * (1 - labels.log_loss(real) / of_base_rate)


def _ranking_weights(labels: Labels) -> Floats:
    return np.asarray(labels.counts * np.where(labels.positive, 1, labels.maturity))


def _mean_over_classes(converted: Bools, called: Bools, weights: Floats) -> list[float]:
    """Returns precision, recall and F1. Each class weighs as much as it has journeys."""
    table = np.bincount(2 * converted + called, weights, 4).reshape(2, 2)
    right, actual, named = table.diagonal(), table.sum(1), table.sum(0)
    return [
        float(np.average(right / among.clip(_TINY), weights=actual))
        for among in (named, actual, (named + actual) / 2)
    ]


def _ranked(real: Floats, labels: Labels) -> tuple[Floats, Floats]:
    """Returns the negatives and the positives at or above each prediction, from none to all."""
    ranks, weights = np.unique(-real, return_inverse=True)[1] + 1, _ranking_weights(labels)
    false, true = (np.bincount(ranks, weights * (labels.positive == c)) for c in (False, True))
    return false.cumsum(), true.cumsum()


def _curves(real: Floats, labels: Labels) -> tuple[Curve, Curve]:
    false, true = _ranked(real, labels)
    false_rate, true_rate = false / false[-1], true / true[-1]
    # Until a first converter is found, precision is 0 or, by convention, 1.
    found = true > 0
    precision, recall = true[found] / (false + true)[found], true_rate[found]
    return (
        _thinned(false_rate, true_rate, along=false_rate + true_rate),
        _thinned(recall, precision, along=recall),
    )


def _thinned(x: Floats, y: Floats, along: Floats) -> Curve:
    """Returns both ends, and points at even steps of `along`, which never falls."""
    steps = np.linspace(along[0], along[-1], _CURVE_POINTS)
    kept = np.unique([*np.searchsorted(along, steps[:-1]), len(x) - 1])
    return Curve(x=x[kept].round(5).tolist(), y=y[kept].round(5).tolist())


def _calibration_bins(real: Floats, labels: Labels) -> list[CalibrationBin]:
    """Returns bins of about equally many journeys. Equal predictions always share a bin."""
    counts, levels = labels.counts, np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1]
    # Rounded, so that identical journeys are not told apart by the last bit.
    rounded = real.astype(np.float32)
    edges = np.quantile(rounded, levels, weights=counts, method="inverted_cdf")
    bin_of = np.searchsorted(edges, rounded)
    sums = (
        np.bincount(bin_of, counts * values) for values in (1, labels.chance(real), labels.positive)
    )
    return [
        CalibrationBin(journeys=journeys, predicted=predicted / journeys, actual=actual / journeys)
        for journeys, predicted, actual in zip(*sums, strict=True)
        if journeys > 0
    ]


def _band(values: list[float]) -> Band:
    p10, p90 = np.percentile(values, [10, 90])
    return Band(mean=float(np.mean(values)), p10=p10, p90=p90)


@dataclass(frozen=True)
class LossGap:
    """The first's log loss minus the second's, on the same journeys."""

    mean: float
    standard_error: float

    @property
    def first_is_worse(self) -> bool:
        # The floor keeps rounding from deciding between two copies of one model.
        return self.mean > _STANDARD_ERRORS * self.standard_error + 1e-9


def loss_gap(first: Floats, second: Floats, table: JourneyTable, labels: Labels) -> LossGap:
    counts = labels.counts
    losses = [log_losses(labels.chance(one), labels.positive) for one in (first, second)]
    gaps = losses[0] - losses[1]
    mean = np.average(gaps, weights=counts)
    residuals, known = gaps - mean, table.has_user
    # One user's journeys are not independent, so each user is one observation.
    _, users = np.unique(table.user_hashes[known], return_inverse=True)
    variance = (np.bincount(users, (counts * residuals)[known]) ** 2).sum()
    # A row that was drawn to stand for others is one observation too.
    variance += (counts**2 / np.minimum(counts, table.counts) * residuals**2)[~known].sum()
    return LossGap(float(mean), float(np.sqrt(variance) / counts.sum()))


def recent_rows(table: JourneyTable, labels: Labels, as_of: float | None, seconds: float) -> Ints:
    """Returns the rows whose last touch is that recent, or all if those are too few."""
    recent = table.elapsed(np.inf if as_of is None else as_of) <= seconds
    fewest = min(labels.counts[recent & side].sum() for side in (labels.positive, ~labels.positive))
    return np.flatnonzero(recent | (fewest < MIN_PER_CLASS))
