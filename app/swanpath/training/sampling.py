"""Splits and samples. All of them act on counts: a row may stand for any number of journeys."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from swanpath.columnar.arrays import Bools, Floats, Ints
from swanpath.columnar.hashing import uniform
from swanpath.columnar.table import JourneyTable
from swanpath.domain.errors import InvalidInput

HELD_OUT_SHARE = 0.2  # Of the users. It must never change, or models could not be compared.
MIN_USERS_PER_CLASS = 5
# Past so many rows, putting them all in a new order would take much of an epoch's time.
_MOST_REORDERED = 20_000


@dataclass(frozen=True)
class Sample:
    """Rows of a table, and how many journeys each stands for here."""

    rows: Ints
    counts: Floats

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def reached(self) -> Floats:
        return np.cumsum(self.counts)


def held_out_counts(table: JourneyTable) -> Floats:
    """Returns how much of each row is held out from every model."""
    return _share_of(table, table.counts, HELD_OUT_SHARE, salt=0)


def require_enough_users(table: JourneyTable, training: Floats) -> None:
    """Raises InvalidInput if a class has too few users for members to split by user."""
    for name, members in (("converted", table.converted), ("did not convert", ~table.converted)):
        present = members & (training > 0)
        users = len(np.unique(table.user_hashes[present & table.has_user]))
        users += int(np.ceil(training[present & ~table.has_user]).sum())
        if users < MIN_USERS_PER_CLASS:
            raise InvalidInput(
                f"Once a fifth of the users is held out, the journeys that {name} come from only "
                f"{users} of them, and training needs {MIN_USERS_PER_CLASS}. Send journeys of "
                "more users, and check that user_id differs from person to person.",
                code="too-few-users",
            )


def member_counts(table: JourneyTable, training: Floats, share: float, salt: int) -> Floats:
    """Returns one member's share of the training users. It and the rest have both classes."""
    while True:
        own = _share_of(table, training, share, salt)
        parts = (own, training - own)
        if all(part[table.converted].any() and part[~table.converted].any() for part in parts):
            return own
        salt += 1


def by_class(converted: Bools, counts: Floats) -> tuple[Sample, Sample]:
    """Returns the converters and the others, among the rows that have a count."""
    positives, negatives = (np.flatnonzero((counts > 0) & (converted == c)) for c in (True, False))
    return Sample(positives, counts[positives]), Sample(negatives, counts[negatives])


def thin(converted: Bools, counts: Floats, most: int, rng: np.random.Generator) -> Sample:
    """Returns at most `most` rows of each class, weighted so that each class keeps its total."""
    rows, kept = [], []
    for part in by_class(converted, counts):
        if len(part.rows) > most:
            drawn = draw(part, most, rng)
            part = Sample(drawn.rows, drawn.counts * (part.total / most))
        rows.append(part.rows)
        kept.append(part.counts)
    return Sample(np.concatenate(rows), np.concatenate(kept))


def shuffled(sample: Sample, size: int, rng: np.random.Generator) -> Ints:
    """Returns `size` rows in random order, each as often as its count says."""
    if len(sample.rows) > max(_MOST_REORDERED, 2 * size):
        # One from each of `size` equal stretches.
        marks = (np.arange(size) + rng.random(size)) * (sample.reached[-1] / size)
        return rng.permutation(sample.rows[np.searchsorted(sample.reached[:-1], marks)])
    drawn = draw(sample, size, rng)
    return rng.permutation(np.repeat(drawn.rows, drawn.counts.astype(np.int64)))


def draw(sample: Sample, size: int, rng: np.random.Generator) -> Sample:
    """Draws exactly `size` journeys by systematic sampling, none twice while there are enough."""
    order = rng.permutation(len(sample.rows))
    reached = np.cumsum(sample.counts[order])
    taken = np.diff(np.floor(reached / reached[-1] * size + rng.random()), prepend=0.0)
    return Sample(sample.rows[order][taken > 0], taken[taken > 0])


def _share_of(table: JourneyTable, counts: Floats, share: float, salt: int) -> Floats:
    """Returns a share of the counts, split by user. A row of many users is split binomially."""
    chance = uniform(table.first_hashes, salt)
    taken = (chance > 1 - share).astype(np.float64)
    many = ~table.has_user & (counts > 1)
    if many.any():
        from scipy.stats import binom  # Slow to load, and only path tables need it.

        people = np.ceil(counts[many])
        taken[many] = binom.ppf(chance[many], people, share) / people
    return counts * taken
