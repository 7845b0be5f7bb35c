"""How sure a prediction is, for one journey or for all the held-out ones."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import entr

from swanpath.columnar.arrays import Floats
from swanpath.columnar.table import JourneyTable
from swanpath.credit.estimator import INTERVAL, interval_of
from swanpath.schemas.attribution import BoundaryCase, Distribution, Histogram, Overview, Spread
from swanpath.training.sampling import thin

if TYPE_CHECKING:
    from swanpath.model.ensemble import Model
    from swanpath.training.assembly import HeldOut

ONE_MEMBER = (
    "The model has one member, so the ensemble shows no spread and no journey needs review, "
    "however unsure it is. Read mc_dropout, or train an ensemble."
)
_BINS = 20

_BOUNDARY_CASES = 50
# Rows of each class times passes: MC dropout costs far more for a journey than the members do.
_DROPOUT_BUDGET = (2_500_000, 200_000)


def spreads(probabilities: Floats) -> list[Spread]:
    """Returns each journey's spread, from [samples, journeys]."""
    columns = (
        probabilities.mean(0),
        probabilities.std(0),
        interval_of(probabilities).T,
        *_entropy_parts(probabilities),
    )
    return [
        Spread(mean=mean, std=std, interval=interval, epistemic=epistemic, aleatoric=aleatoric)
        for mean, std, interval, epistemic, aleatoric in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]


def distribution_of_one(probabilities: Floats) -> Distribution:
    """Returns the distribution of one journey's predictions, from [samples]."""
    (spread,) = spreads(probabilities[:, None])
    return Distribution(
        **spread.model_dump(), samples=len(probabilities), histogram=_histogram(probabilities)
    )


def distribution_of_many(each: list[Spread], counts: Floats, samples: int) -> Distribution:
    """Returns the distribution of the journeys' means. The other figures are averages."""
    means = np.array([spread.mean for spread in each])
    low, high = np.quantile(means, INTERVAL, weights=counts, method="inverted_cdf")
    averages = {
        name: float(np.average([getattr(spread, name) for spread in each], weights=counts))
        for name in ("mean", "std", "epistemic", "aleatoric")
    }
    histogram = _histogram(means, counts)
    return Distribution(**averages, interval=(low, high), samples=samples, histogram=histogram)


def _entropy_parts(probabilities: Floats) -> tuple[Floats, Floats]:
    """Splits the mean prediction's entropy into its epistemic part (the mutual information) and its
    aleatoric part (the samples' mean entropy)."""
    aleatoric = _bits(probabilities).mean(0)
    return (_bits(probabilities.mean(0)) - aleatoric).clip(0), aleatoric


def _bits(probabilities: Floats) -> Floats:
    return np.asarray((entr(probabilities) + entr(1 - probabilities)) / np.log(2))


def _histogram(values: Floats, weights: Floats | None = None) -> Histogram:
    # Left to itself, NumPy would widen equal values to a range that passes 0 and 1.
    limits = (max(values.min() - 1e-9, 0), min(values.max() + 1e-9, 1))
    counts, edges = np.histogram(values, _BINS, limits, weights=weights)
    return Histogram(edges=edges.tolist(), counts=counts.tolist())


def overview_of_held_out(model: "Model", held_out: "HeldOut", quickly: bool = False) -> Overview:
    config, table, counts = model.manifest.config, held_out.table, held_out.labels.counts
    probabilities = model.manifest.calibration(held_out.logits)
    each, threshold = spreads(probabilities), model.threshold
    doubtful = [spread.holds(threshold) for spread in each]

    most = _DROPOUT_BUDGET[quickly] // max(config.dropout_passes, 1_000)
    some = thin(table.converted, counts, most, np.random.default_rng(0))
    passes = model.dropout_probabilities(table.take(some.rows))
    of_dropout = None
    if passes is not None:
        of_dropout = distribution_of_many(spreads(passes), some.counts, len(passes))
    return Overview(
        threshold=threshold,
        ensemble=distribution_of_many(each, counts, config.members),
        mc_dropout=of_dropout,
        needs_review_share=np.average(doubtful, weights=counts),
        boundary_cases=_boundary_cases(model, table, each, probabilities > model.threshold),
    )


def overview_of_journey(model: "Model", table: JourneyTable) -> Overview:
    """Returns the uncertainty of a table's one journey."""
    probabilities = model.member_probabilities(table)
    ensemble, passes = distribution_of_one(probabilities[:, 0]), model.dropout_probabilities(table)
    return Overview(
        threshold=model.threshold,
        ensemble=ensemble,
        mc_dropout=None if passes is None else distribution_of_one(passes[:, 0]),
        needs_review_share=ensemble.holds(model.threshold),
        boundary_cases=_boundary_cases(model, table, [ensemble], probabilities > model.threshold),
    )


def _boundary_cases(
    model: "Model", table: JourneyTable, each: list[Spread], votes: np.ndarray
) -> list[BoundaryCase]:
    above = votes.mean(0).tolist()
    rows = [row for row, spread in enumerate(each) if spread.holds(model.threshold)]
    rows.sort(key=lambda row: (round(abs(above[row] - 0.5), 9), -each[row].std))
    return [
        BoundaryCase(
            journey_id=table.id_of(row),
            probability=each[row].mean,
            std=each[row].std,
            interval=each[row].interval,
            share_above_threshold=above[row],
        )
        for row in rows[:_BOUNDARY_CASES]
    ]
