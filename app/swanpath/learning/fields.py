"""How one column becomes network input. Each field is fitted on training rows and stored."""

from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel

from swanpath.learning.arrays import Floats, Ints
from swanpath.learning.table import MISSING, Column

OTHER_TOKEN, MISSING_TOKEN, FIRST_LABEL_TOKEN = 0, 1, 2
MOST_LABELS = 2_000


class CategoryField(BaseModel):
    name: str
    labels: list[str]
    often_other: bool
    often_missing: bool

    @classmethod
    def fit(cls, name: str, column: Column, counts: Floats, least: float) -> Self:
        """Keep the labels that occur at least `least` times; the rest share one token."""
        assert column.labels is not None
        totals = np.bincount(column.values - MISSING, counts, len(column.labels) + 1)
        frequent = sorted(
            (-total, label)
            for label, total in zip(column.labels, totals[1:].tolist(), strict=True)
            if total >= least
        )
        labels = sorted(label for _, label in frequent[:MOST_LABELS])
        others = totals[1:].sum() + sum(negated for negated, _ in frequent[:MOST_LABELS])
        return cls(
            name=name,
            labels=labels,
            often_other=bool(others >= least),
            often_missing=bool(totals[0] >= least),
        )

    @cached_property
    def token_of(self) -> dict[str, int]:
        return {label: token for token, label in enumerate(self.labels, FIRST_LABEL_TOKEN)}

    @property
    def size(self) -> int:
        return FIRST_LABEL_TOKEN + len(self.labels)

    @property
    def unlearned_tokens(self) -> list[int]:
        """The tokens that training gives too few examples of."""
        learned = {OTHER_TOKEN: self.often_other, MISSING_TOKEN: self.often_missing}
        return [token for token in learned if not learned[token]]

    def tokens(self, column: Column | None, rows: int) -> Ints:
        if column is None:
            return np.full(rows, MISSING_TOKEN)
        assert column.labels is not None
        known = [self.token_of.get(label, OTHER_TOKEN) for label in column.labels]
        tokens: Ints = np.array([MISSING_TOKEN, *known])[column.values - MISSING]
        return tokens

    def min_max(self, column: Column | None, rows: int) -> Floats:
        """Ordinal codes from 0 to 1. What is unknown or missing lies in the middle."""
        codes = self.tokens(column, rows) - FIRST_LABEL_TOKEN
        return np.where(codes < 0, 0.5, codes / max(len(self.labels) - 1, 1))


class NumberField(BaseModel):
    name: str
    knots: list[float]  # quantiles, from the minimum to the maximum
    means: list[float]  # of each ramp in training
    often_missing: bool

    @classmethod
    def fit(cls, name: str, column: Column, counts: Floats, least: float, pieces: int) -> Self:
        known = ~np.isnan(column.values)
        values, weights = column.values[known], counts[known]
        levels = np.linspace(0, 1, pieces + 1)
        knots = np.unique(np.quantile(values, levels, weights=weights, method="inverted_cdf"))
        return cls(
            name=name,
            knots=knots.tolist(),
            means=[
                float(np.average(_ramp(values, low, high), weights=weights))
                for low, high in pairwise(knots)
            ],
            often_missing=bool(counts[~known].sum() >= least),
        )

    @property
    def size(self) -> int:
        return len(self.means) + self.often_missing

    @property
    def mean(self) -> float:
        return self.knots[0] + float((np.diff(self.knots) * self.means).sum())

    def ramps(self, column: Column | None, rows: int) -> list[Floats]:
        """A centred ramp between each pair of knots, so that the effect can bend and an outlier
        cannot dominate. A missing value is average, and is flagged if training could learn that."""
        values = _values(column, rows)
        missing = np.isnan(values)
        parts = [
            np.where(missing, 0, _ramp(values, low, high) - mean).astype(np.float32)
            for low, high, mean in zip(self.knots, self.knots[1:], self.means, strict=False)
        ]
        return [*parts, missing.astype(np.float32)] if self.often_missing else parts

    def min_max(self, column: Column | None, rows: int) -> Floats:
        if not self.means:
            return np.zeros(rows)
        return np.nan_to_num(_ramp(_values(column, rows), self.knots[0], self.knots[-1]), nan=0.5)


def _values(column: Column | None, rows: int) -> Floats:
    return np.full(rows, np.nan) if column is None else np.asarray(column.values, np.float64)


def _ramp(values: Floats, low: float, high: float) -> Floats:
    return (np.clip(values, low, high) - low) / (high - low)
