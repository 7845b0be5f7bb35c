"""Finds the runs of days in which a daily count leaves its usual level. docs/tracking.md has why.

A day is compared with the weeks before it, and with the side of them that is nearest to it: a fall
beside their lower quartile. So neither a season nor the end of a flight passes for a fault.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri, xlogy

from swanpath.columnar.arrays import Floats, Ints
from swanpath.schemas.tracking import Turn

# Of the usual level.
STOP, FALL, JUMP = 0.1, 0.5, 1.6
LEAST_DAYS_BEFORE = 7  # Every weekday once.

# The usual level is that of four weeks, or of the last days if that is nearer.
_DAYS_BEFORE, _RECENT_DAYS, _LEAST_DAYS_BEFORE_A_JUMP = 28, 5, 14
_LEAST_A_DAY = 5  # A smaller count is often 0 by chance.
# In standard errors. The first is high, since every day of every series gets its chance.
_CLEAR, _CLEAR_AT_AN_EDGE, _CLEARLY_BACK = 5.5, 3.0, 2.5
# A holiday or a mailing is no fault. And what lasts has become the usual level.
_SHORTEST: dict[Turn, int] = {"stopped": 1, "fell": 3, "jumped": 3}
_LONGEST: dict[Turn, int] = {"fell": 90, "jumped": 28}
# What happens so often within so many days of itself is the series' own way.
_HABIT: dict[Turn, int] = {"stopped": 5, "fell": 5, "jumped": 3}
_DAYS_OF_A_HABIT = 180
# A weekday with less than this of the mean says nothing.
_QUIET = 0.2


@dataclass(frozen=True)
class Run:
    first: int
    last: int
    what: Turn
    ongoing: bool
    seen: float
    expected: float

    @property
    def days(self) -> slice:
        return slice(self.first, self.last + 1)

    @property
    def length(self) -> int:
        return self.last + 1 - self.first

    def in_units_of(self, size: float) -> "Run":
        return replace(self, seen=self.seen * size, expected=self.expected * size)


def departures(
    counts: Floats, exposure: Floats | None = None, cause: Floats | None = None, fall: float = FALL
) -> list[Run]:
    """Returns the runs in which the counts leave their usual level. A count is in proportion to its
    `exposure`, which is by default its weekday's, and may follow its `cause` up or down. A day
    whose count is NaN is not judged."""
    exposure = weekdays(counts) if exposure is None else exposure
    cause = np.full(len(counts), np.nan) if cause is None else cause
    scan = _Scan(counts, exposure, cause, fall)
    if len(scan.normal) <= LEAST_DAYS_BEFORE:
        return []
    found = []
    if scan.may_start_badly():
        # The first days have none before them, and are compared with those that follow.
        early, end = scan.normal[LEAST_DAYS_BEFORE], len(counts) - 1
        for run in _Scan(counts[::-1], exposure[::-1], cause[::-1], fall).runs():
            if end - run.last < early and run.what != "jumped" and not run.ongoing:
                found.append(replace(run, first=end - run.last, last=end - run.first))
                scan.set_aside(found[-1])
    found += scan.runs()
    return [run for run in found if not _is_a_habit(run, found)]


def _is_a_habit(run: Run, every: Sequence[Run]) -> bool:
    """Returns whether such runs are usual, as with mail that is sent only on some days."""
    alike = sum(
        other.what == run.what
        and 2 * other.length >= run.length
        and abs(other.first - run.first) <= _DAYS_OF_A_HABIT
        for other in every
    )
    return alike >= _HABIT[run.what]


def weekdays(counts: Floats) -> Floats:
    """Returns, for each day, its weekday's multiple of the week's mean."""
    factors = np.ones(7)
    means = sliding_window_view(counts, 7).mean(1)
    if (known := means[means > 0]).size >= 14:
        middles = np.flatnonzero(means > np.quantile(known, 0.75) / 4)
        shares, weekday = counts[middles + 3] / means[middles], (middles + 3) % 7
        factors = np.array([_median(shares[weekday == day], 1) for day in range(7)])
    return factors[np.arange(len(counts)) % 7]


def multiple_in(run: Run, counts: Floats) -> float:
    """Returns another series' level in the run's days, over that of the weeks before."""
    exposure = weekdays(counts)
    before = np.arange(max(run.first - _DAYS_BEFORE, 0), run.first)
    before = before[exposure[before] > _QUIET]
    usual = _median(counts[before] / exposure[before], 0) * exposure[run.days].sum()
    # As if each had a few more, so that small counts make no large multiple.
    return float((counts[run.days].sum() + _LEAST_A_DAY) / (usual + _LEAST_A_DAY))


def _median(values: Floats, if_none: float) -> float:
    return float(np.median(values)) if len(values) else if_none


class _Scan:
    def __init__(self, counts: Floats, exposure: Floats, cause: Floats, fall: float) -> None:
        self._counts, self._exposure, self._fall = counts, exposure, fall
        is_judged = ~np.isnan(counts) & (exposure > _QUIET * exposure.mean())
        # The log's first and last day may be cut short.
        is_judged[[0, -1]] = False
        # The days that are judged, and in no run so far.
        self.normal: Ints = np.flatnonzero(is_judged)
        divisor = np.where(exposure > 0, exposure, np.nan)
        self._rates, self._causes = counts / divisor, cause / divisor
        self._noise = self._dispersions()

    def may_start_badly(self) -> bool:
        rates = self._rates[self.normal[: 2 * _DAYS_BEFORE]]
        return bool(rates[:LEAST_DAYS_BEFORE].min() < self._bar(0) * np.quantile(rates, 0.75))

    def set_aside(self, run: Run) -> None:
        self.normal = self.normal[(self.normal < run.first) | (self.normal > run.last)]

    def runs(self) -> Iterator[Run]:
        after = 0
        while len(self.normal) > LEAST_DAYS_BEFORE and (run := self._next(after)):
            after = run.last
            if run.length <= _LONGEST.get(run.what, np.inf):
                self.set_aside(run)
                yield run
            else:
                self.normal = self.normal[self.normal >= run.first]
                last = after = run.first + _LONGEST[run.what] - 1
                kept = slice(run.first, last + 1)
                share = self._exposure[kept].sum() / self._exposure[run.days].sum()
                seen, expected = float(np.nansum(self._counts[kept])), run.expected * share
                yield replace(run, last=last, ongoing=True, seen=seen, expected=expected)

    def _next(self, after: int) -> Run | None:
        days = self.normal
        levels, causes = _levels(self._rates[days]), _levels(self._causes[days])
        low, high = (self._expected(days, levels[side], causes[side], side) for side in (0, 1))
        counts = self._counts[days]
        sides = np.select([counts < self._bar(0) * low, counts > self._bar(1) * high], [0, 1], -1)
        is_ripe = (np.arange(len(days)) >= LEAST_DAYS_BEFORE) & (days > after)
        is_large = np.where(sides == 0, low, high) >= _LEAST_A_DAY
        for place in np.flatnonzero((sides >= 0) & is_ripe & is_large).tolist():
            side = int(sides[place])
            if run := self._run_from(place, side, levels[side, place], causes[side, place]):
                return run
        return None

    def _bar(self, side: int) -> float:
        """Returns the multiple of the usual level past which a day counts towards a run."""
        return float((self._fall, JUMP)[side] ** 0.75)

    def _expected(
        self, days: Ints, level: Floats | float, cause: Floats | float, side: int
    ) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            moved = (np.fmin, np.fmax)[side](self._causes[days] / cause, 1)
        return np.asarray(self._exposure[days] * level * moved.clip(max=1e6))

    def _run_from(self, place: int, side: int, level: float, cause: float) -> Run | None:
        days, sign, noise = self.normal[place:], 2 * side - 1, self._noise[side]
        counts, expected = self._counts[days], self._expected(days, level, cause, side)
        gains = np.cumsum(sign * (counts - self._bar(side) * expected))
        slack = np.minimum(_CLEARLY_BACK * np.sqrt(noise * expected), expected / 3 + _LEAST_A_DAY)
        is_back = np.maximum.accumulate(gains) - gains > slack
        length = int(gains[: is_back.argmax() if is_back.any() else None].argmax()) + 1
        seen, due = counts[:length].sum(), expected[:length].sum()
        # The days on which it began and ended may be partly whole.
        is_stop = np.mean(counts[:length] <= STOP * expected[:length]) >= 0.5
        what: Turn = "jumped" if side else "stopped" if is_stop else "fell"
        before = self._rates[self.normal[max(place - _DAYS_BEFORE, 0) : place]]
        if what == "stopped" and before.min() > STOP * level:
            # However much it swings, it has never been near nothing.
            noise = min(noise, max(due / length / 10, 1))
        deviance = 2 * (xlogy(seen, seen / due) - seen + due) / noise
        is_far = seen <= self._fall * due
        if side:
            # A fault comes at once, unlike growth. And a new log takes some weeks to fill.
            is_sudden = counts[: min(length, 7)].sum() >= JUMP * expected[: min(length, 7)].sum()
            is_far = is_sudden and seen >= JUMP * due and place >= _LEAST_DAYS_BEFORE_A_JUMP
            # And it holds its height, where the answers to a mailing die away.
            heights = (counts / expected)[:length]
            is_far &= np.count_nonzero(heights > heights.max() / 2) >= _SHORTEST[what]
        if not is_far or length < _SHORTEST[what] or deviance < _CLEAR**2:
            return None

        def is_partly(day: int) -> bool:
            count, usual = self._counts[day], self._expected(np.array([day]), level, cause, side)[0]
            if day not in self.normal or usual < _LEAST_A_DAY:
                return False
            least = max(_CLEAR_AT_AN_EDGE * np.sqrt(self._noise[side] * usual), usual / 4)
            return bool(sign * (count - usual) > least)

        first, last, end = int(days[0]), int(days[length - 1]), len(self._counts) - 1
        ongoing = length == len(days)
        if ongoing and end - last < 7:
            ends = self._counts[end] - self._bar(side) * self._exposure[end] * level
            # A day that is cut short cannot show that a jump is over.
            ongoing = bool(side or not ends > 0)
            last = end if ongoing and not np.isnan(ends) else last
        first, last = first - is_partly(first - 1), last + (last < end and is_partly(last + 1))
        # What is told as expected is the middle of the weeks before, and not their edge.
        whole = np.arange(first, last + 1)
        whole = whole[~np.isnan(self._counts[whole])]
        usual = self._expected(whole, float(np.median(before)), cause, side).sum()
        return Run(first, last, what, ongoing, float(self._counts[whole].sum()), float(usual))

    def _dispersions(self) -> Floats:
        """Returns the overdispersion from day to day, for falls and for jumps. A series of spikes
        gets more room upwards."""
        rates, exposure = self._rates[self.normal], self._exposure[self.normal]
        means = (rates[1:] + rates[:-1]) / 2
        if not means.any():
            return np.ones(2)
        busy = means > np.quantile(means[means > 0], 0.75) / 4
        variances = (means * (1 / exposure[1:] + 1 / exposure[:-1]))[busy]
        steps, shares = np.abs(np.diff(rates))[busy] / np.sqrt(variances), np.array([0.5, 0.8])
        return np.asarray(((np.quantile(steps, shares) / ndtri((1 + shares) / 2)) ** 2).clip(1))


def _levels(rates: Floats) -> Floats:
    """Returns the low and the high side of the days before each, as [2, days]."""
    earlier = np.append(np.full(_DAYS_BEFORE, np.nan), rates[:-1])
    windows = sliding_window_view(earlier, _DAYS_BEFORE)
    recent = _quantile(windows[:, -_RECENT_DAYS:], 0.5)
    low, high = _quantile(windows, 0.25), _quantile(windows, 0.75)
    return np.array([np.fmin(low, recent), np.fmax(high, recent)])


def _quantile(rows: Floats, share: float) -> Floats:
    """Returns each row's quantile, ignoring NaN. NumPy's own goes through the rows one by one."""
    places = ((np.isfinite(rows).sum(1) - 1) * share).round().astype(np.int64)
    return np.asarray(np.sort(rows)[np.arange(len(rows)), places])
