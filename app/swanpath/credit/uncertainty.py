"""How sure a prediction is, from the members' or the dropout passes' probabilities."""

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import entr

from swanpath.learning.arrays import Floats

INTERVAL = (0.05, 0.95)
ONE_MEMBER = (
    "The model has one member, so the ensemble shows no spread and no journey needs review, "
    "however unsure it is. Read mc_dropout, or train an ensemble."
)
_BINS = 20


class Spread(BaseModel):
    mean: float
    std: float
    interval: tuple[float, float] = Field(description="90%: the 5th and 95th percentiles.")
    epistemic: float = Field(description="Bits of uncertainty that more data could remove.")
    aleatoric: float = Field(description="Bits of uncertainty that would remain.")

    def holds(self, value: float) -> bool:
        return self.interval[0] <= value <= self.interval[1]


class Histogram(BaseModel):
    edges: list[float]
    counts: list[int | float]


class Distribution(Spread):
    samples: int = Field(description="Members, or dropout passes.")
    histogram: Histogram


def spreads(probabilities: Floats) -> list[Spread]:
    """One for each journey, from [samples, journeys]."""
    columns = (
        probabilities.mean(0),
        probabilities.std(0),
        np.quantile(probabilities, INTERVAL, axis=0).T,
        *_entropy_parts(probabilities),
    )
    return [
        Spread(mean=mean, std=std, interval=interval, epistemic=epistemic, aleatoric=aleatoric)
        for mean, std, interval, epistemic, aleatoric in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]


def distribution_of_one(probabilities: Floats) -> Distribution:
    """The predictions for one journey, from [samples]."""
    (spread,) = spreads(probabilities[:, None])
    return Distribution(
        **spread.model_dump(), samples=len(probabilities), histogram=_histogram(probabilities)
    )


def distribution_of_many(each: list[Spread], counts: Floats, samples: int) -> Distribution:
    """How the journeys' mean predictions are spread. The other figures are one journey's mean."""

    def average(name: str) -> float:
        return float(np.average([getattr(spread, name) for spread in each], weights=counts))

    means = np.array([spread.mean for spread in each])
    low, high = np.quantile(means, INTERVAL, weights=counts, method="inverted_cdf")
    return Distribution(
        mean=average("mean"),
        std=average("std"),
        interval=(low, high),
        epistemic=average("epistemic"),
        aleatoric=average("aleatoric"),
        samples=samples,
        histogram=_histogram(means, counts),
    )


def _entropy_parts(probabilities: Floats) -> tuple[Floats, Floats]:
    """The entropy of the mean prediction is the samples' disagreement (their mutual information
    with the outcome) plus their own mean entropy."""
    aleatoric = _bits(probabilities).mean(0)
    return (_bits(probabilities.mean(0)) - aleatoric).clip(0), aleatoric


def _bits(probabilities: Floats) -> Floats:
    bits: Floats = (entr(probabilities) + entr(1 - probabilities)) / np.log(2)
    return bits


def _histogram(values: Floats, weights: Floats | None = None) -> Histogram:
    # Left to itself, NumPy would widen equal values to a range that passes 0 and 1.
    limits = (max(values.min() - 1e-9, 0), min(values.max() + 1e-9, 1))
    counts, edges = np.histogram(values, _BINS, limits, weights=weights)
    return Histogram(edges=edges.tolist(), counts=counts.tolist())
