"""Corrects a model's credit by experiments, as far as their precision warrants.

Credit is corrected in cells: a tested channel or campaign (a unit), between two dates of its tests.
A unit's credit may be off as a whole, and the days of each test may differ from its other days.
Each test is a noisy observation of some cells, and the correction is the Gaussian posterior.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from swanpath.columnar.arrays import Bools, Floats, Ints
from swanpath.credit.calibration import TestedCells
from swanpath.experiments.lift import Z_90
from swanpath.schemas.reports import Evidence

# How far a test's days may differ from the others, as a share of its effect: always; for each
# year since; for a test of one week; and for the people or the spend that it left out.
_DRIFT, _DRIFT_A_YEAR, _DRIFT_OF_A_WEEK, _PARTIAL = 0.08, 0.25, 0.15, 0.1
# The standard deviation of an even spread over a range of 1.
_FLAT = 12**-0.5
# A gap of more squared standard errors than this shows that some error is larger than was thought.
_CONFLICT = 4


@dataclass(frozen=True)
class Claims:
    """The model's credit, summed by cell."""

    credit: Floats
    positive: Floats
    room: Floats
    mass: Floats
    # The conversions that it touched.
    reached: Floats
    # By unit: how far its credit may be off as a whole, and the width of any range of doubt.
    spread: Floats
    doubt: Floats
    # The cells whose ads may also cause conversions that they did not touch.
    is_unbounded: Bools | bool = False


def prior_spread(evidence: Evidence | None, credit: float, error: float, reached: float) -> float:
    """Returns the prior's standard deviation for a unit's credit. `error` is the model's own, and
    `evidence` is None if the model has failed."""
    if evidence is None:
        return reached
    if evidence == "unchecked":
        return float(np.linalg.norm([error, credit, 0.35 * reached]))
    return float(np.linalg.norm([error, 0.25 * credit, 0.03 * reached]))


@dataclass(frozen=True)
class Observation:
    measured: float
    claimed: float
    # For each cell, the part of its credit that the test measured.
    coverage: Floats
    cells: Ints
    # Its standard errors, by source. The comparisons of one experiment share their holdout's.
    noise: dict[Hashable, float]
    days: int
    age_in_days: int


@dataclass(frozen=True)
class Posterior:
    loss: Floats
    gain: Floats
    retained: Floats
    unit_retained: Floats
    errors: Floats
    # For each observation, how far the credit that it measured follows it.
    weights: Floats


def calibrate(cells: TestedCells, claims: Claims, tests: Sequence[Observation]) -> Posterior:
    unit_of, mass = cells.unit_of, claims.mass
    within_unit = mass / np.bincount(unit_of, mass).clip(1e-12)[unit_of]
    shapes = (unit_of[:, None] == np.arange(len(cells.units))) * within_unit[:, None]
    coverage = np.array([test.coverage for test in tests]).reshape(len(tests), len(cells))
    gaps = np.array([test.measured - test.claimed for test in tests])
    drifts, noise = _drifts(claims, tests), _noise(claims, tests)
    other = (((coverage @ drifts) ** 2).sum(1) + (noise**2).sum(1)).clip(1e-12)
    prior = np.hstack([_levels(claims, shapes, coverage, gaps, other), drifts])
    seen = coverage @ prior

    # Tests that are far from one another are less sure than they seemed.
    precision = _inverse(seen, noise)
    surprise = (precision @ gaps) ** 2 / precision.diagonal().clip(1e-300)
    extra = (surprise / _CONFLICT - 1).clip(0) / precision.diagonal().clip(1e-300)
    noise = np.hstack([noise, np.diag(np.sqrt(extra))[:, extra > 0]])

    gains = prior @ seen.T @ _inverse(seen, noise)
    left = prior - gains @ seen
    own = (np.arange(len(cells)), unit_of)
    retained = np.divide(left[own], prior[own], out=np.ones(len(cells)), where=prior[own] > 0)
    retained = retained.clip(0, 1)
    # The model's draws and bounds stand for the part of the prior that is retained.
    errors = np.hstack([left - retained[:, None] * prior, gains @ noise])
    error = np.linalg.norm(np.hstack([left, gains @ noise]), axis=1)

    wanted, floor = claims.credit + gains @ gaps, claims.credit.clip(max=0)
    # Credit goes below zero only as far as the tests are sure of it.
    wanted = np.where(wanted < floor, np.minimum(wanted + Z_90 * error, floor), wanted)
    ceiling = np.where(claims.is_unbounded, np.inf, np.maximum(claims.reached, claims.credit))
    change = wanted.clip(np.minimum(-claims.reached, floor), ceiling) - claims.credit
    lost = (-change).clip(0, claims.positive)
    return Posterior(
        loss=lost / claims.positive.clip(1e-12),
        gain=(change + lost) / claims.room.clip(1e-12),
        retained=retained,
        unit_retained=1.0 - np.bincount(unit_of, within_unit * (1 - retained)),
        errors=errors / mass.clip(1e-12)[:, None],
        weights=(coverage @ gains).diagonal().clip(0, 1),
    )


def _levels(
    claims: Claims, shapes: Floats, coverage: Floats, gaps: Floats, other: Floats
) -> Floats:
    """Returns how far each unit may be off as a whole, as [cells, units]. `shapes` spread a unit
    over its cells, and `other` is each test's variance from all else."""
    seen = coverage @ shapes
    # Anywhere in a range of doubt is as likely as anywhere else. So a rough test moves it as
    # little as that spread allows, and a precise one decides alone, as under a far wider one.
    sharpness = (_FLAT * claims.doubt) ** 2 * (seen**2 / other[:, None]).sum(0)
    of_doubt = claims.doubt * (_FLAT + (1 - _FLAT) * sharpness / (1 + sharpness))
    spread = np.hypot(claims.spread, of_doubt)
    # A model that is far from a precise test is less sure than it seemed.
    needed = (gaps**2 / _CONFLICT - other) / (seen**2 @ spread**2).clip(1e-12)
    widened = np.max((seen != 0) * needed[:, None], axis=0, initial=1).clip(max=1e4)
    return np.asarray(shapes * spread * np.sqrt(widened))


def _inverse(seen: Floats, noise: Floats) -> Floats:
    """Inverts the tests' covariance, whose rows may differ by many orders of magnitude."""
    covariance = seen @ seen.T + noise @ noise.T
    scale = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal())).clip(1e-300)
    return np.asarray(np.linalg.pinv(covariance / scale, 1e-12, hermitian=True) / scale)


def _size(claims: Claims, test: Observation) -> float:
    """Returns the size of the tested effect: the model's or the test's, whichever is larger."""
    reached = abs(test.coverage @ claims.reached)
    return min(max(abs(test.measured), abs(test.claimed)), float(reached))


def _drifts(claims: Claims, tests: Sequence[Observation]) -> Floats:
    """Returns the tested days' drifts as [cells, sources]. Tests of the same cells share one."""
    drifts = {}
    for test in tests:
        mass = np.zeros(len(claims.mass))
        mass[test.cells] = claims.mass[test.cells]
        if (measured := abs(test.coverage @ mass)) > 0:
            most = claims.reached[test.cells].sum()
            size = min(_size(claims, test) * mass.sum() / measured, most)
            of_age = _DRIFT_A_YEAR * test.age_in_days / 365
            shares = (_DRIFT, of_age, _DRIFT_OF_A_WEEK * 7 / test.days)
            spread = np.sqrt(size**2 * np.dot(shares, shares) + size)
            drifts[test.cells.tobytes()] = mass / mass.sum() * spread
    return np.array([*drifts.values()]).reshape(len(drifts), len(claims.mass)).T


def _noise(claims: Claims, tests: Sequence[Observation]) -> Floats:
    """Returns the tests' standard errors as [tests, sources]."""
    sources = list(dict.fromkeys(source for test in tests for source in test.noise))
    noise = np.zeros((len(tests), len(sources) + len(tests)))
    for place, test in enumerate(tests):
        noise[place, [sources.index(source) for source in test.noise]] = list(test.noise.values())
        covered = test.coverage @ claims.mass / max(claims.mass[test.cells].sum(), 1e-12)
        left_out = min(abs(1 - float(covered)), 1)
        noise[place, len(sources) + place] = _PARTIAL * _size(claims, test) * np.sqrt(left_out)
    return noise
