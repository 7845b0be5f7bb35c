"""The examples that a loss learns from: the journeys as they stand, or the fake-negative stream."""

from dataclasses import dataclass, replace

import numpy as np

from swanpath.domain.journey import DAY
from swanpath.learning.arrays import Floats
from swanpath.learning.table import JourneyTable

# An update replays the past: less often the older it is, but never so seldom that it is forgotten.
_REPLAY_HALF_LIFE = 7 * DAY
_LEAST_REPLAY = 0.1


@dataclass(frozen=True)
class Lessons:
    """In a stream, `table.converted` marks the positive entries."""

    table: JourneyTable
    # How many training journeys each row holds. Users are split by these.
    counts: Floats
    # How much each of those weighs.
    emphasis: Floats

    @property
    def weights(self) -> Floats:
        return self.counts * self.emphasis


def lessons_of(table: JourneyTable, counts: Floats, stream: bool, since: float | None) -> Lessons:
    """`since` is where the model that is being updated left off."""
    moments = table.last_touch_times
    if stream:
        # Every journey enters as a negative, and a converter enters again when it converts.
        everyone, converters = np.arange(len(table)), np.flatnonzero(table.converted)
        rows = np.append(everyone, converters)
        moments = np.append(moments, (moments + np.nan_to_num(table.delays))[converters])
        table = replace(table.take(rows), converted=np.arange(len(rows)) >= len(everyone))
        counts = counts[rows]
    if since is None:
        return Lessons(table, counts, np.ones(len(table)))
    # It goes by time and never by label, so it bends no probability.
    ages = np.nan_to_num(since - moments).clip(0)
    return Lessons(table, counts, _LEAST_REPLAY + 0.5 ** (ages / _REPLAY_HALF_LIFE))
