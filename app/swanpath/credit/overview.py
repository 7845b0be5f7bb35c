"""A model's uncertainty as a whole, worked out once when its training ends."""

import numpy as np
from pydantic import BaseModel, Field

from swanpath.credit.uncertainty import (
    Distribution,
    Spread,
    distribution_of_many,
    distribution_of_one,
    spreads,
)
from swanpath.learning.assembly import HeldOut
from swanpath.learning.model import Model
from swanpath.learning.sampling import thin
from swanpath.learning.table import JourneyTable

_BOUNDARY_CASES = 50
# Rows of each class times passes: MC dropout costs far more for a journey than the members do.
_DROPOUT_BUDGET = (2_500_000, 200_000)


class BoundaryCase(BaseModel):
    journey_id: str
    probability: float
    std: float
    interval: tuple[float, float]
    share_above_threshold: float = Field(description="Of the members.")


class Overview(BaseModel):
    threshold: float = Field(description="The thesis's 0.5, on the real scale.")
    ensemble: Distribution
    mc_dropout: Distribution | None = Field(description="Null for a kind with no hidden layer.")
    needs_review_share: float = Field(description="Of the journeys described.")
    boundary_cases: list[BoundaryCase] = Field(
        description="Journeys whose interval holds the threshold, the most evenly split first."
    )


def of_held_out(model: Model, held_out: HeldOut, quickly: bool = False) -> Overview:
    config, table, counts = model.manifest.config, held_out.table, held_out.labels.counts
    probabilities = model.manifest.calibration(held_out.logits)
    each = spreads(probabilities)
    doubtful = [spread.holds(model.threshold) for spread in each]

    most = _DROPOUT_BUDGET[quickly] // max(config.dropout_passes, 1_000)
    some = thin(table.converted, counts, most, np.random.default_rng(0))
    passes = model.dropout_probabilities(table.take(some.rows))
    return Overview(
        threshold=model.threshold,
        ensemble=distribution_of_many(each, counts, config.members),
        mc_dropout=None
        if passes is None
        else distribution_of_many(spreads(passes), some.counts, len(passes)),
        needs_review_share=np.average(doubtful, weights=counts),
        boundary_cases=_boundary_cases(model, table, each, probabilities > model.threshold),
    )


def of_journey(model: Model, table: JourneyTable) -> Overview:
    """The table holds one journey."""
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
    model: Model, table: JourneyTable, each: list[Spread], votes: np.ndarray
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
