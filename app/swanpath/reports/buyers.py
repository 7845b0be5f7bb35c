"""What a report says of its orders apart from credit: how long they took, and what they told."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from swanpath.columnar.arrays import Bools, Floats
from swanpath.columnar.partition import Partition
from swanpath.columnar.spend import loosely
from swanpath.domain.journey import DAY
from swanpath.ingest.channels import fits
from swanpath.schemas.datasets import OrderRule
from swanpath.schemas.reports import Band, SelfReport, SelfReported

Source = Literal["promo_code", "survey_answer"]

_SOURCES: tuple[Source, ...] = ("promo_code", "survey_answer")
_DAYS = (1 / 24, 1, 2, 3, 7, 14, 30, 60)
_TOUCHES = (1, 2, 3, 4, 5, 7, 10, 20)


class Timing:
    """Histograms of the days and the touches to a conversion, for those that have a touch."""

    def __init__(self) -> None:
        self._days, self._touches = np.zeros(len(_DAYS) + 1), np.zeros(len(_TOUCHES) + 1)

    def add(self, partition: Partition, in_range: Bools) -> None:
        rows, table = partition.converters[in_range[partition.converters]], partition.table
        counts = partition.conversions[rows]
        np.add.at(self._touches, np.searchsorted(_TOUCHES, partition.eligible[rows]), counts)
        if (times := table.touch_columns.get("time")) is not None:
            firsts = times.values[(table.ends - table.lengths)[rows]]
            days = (partition.moments[rows] - firsts) / DAY
            known = ~np.isnan(days)
            np.add.at(self._days, np.searchsorted(_DAYS, days[known]), counts[known])

    @property
    def days(self) -> list[Band]:
        return _bands(_DAYS, self._days)

    @property
    def touches(self) -> list[Band]:
        return _bands(_TOUCHES, self._touches)


def _bands(ends: Sequence[float], counts: Floats) -> list[Band]:
    used = np.trim_zeros(counts, "b").tolist()
    return [Band(up_to=end, conversions=n) for end, n in zip([*ends, None], used, strict=False)]


class SelfReports:
    """Orders by promo code and survey answer. Both may name people, so only channels come out."""

    def __init__(self, rules: Sequence[OrderRule]) -> None:
        self._rules = rules
        self._sums: dict[Source, defaultdict[str, Floats]] = {
            source: defaultdict(lambda: np.zeros(2)) for source in _SOURCES
        }

    def add(self, partition: Partition, in_range: Bools) -> None:
        for source, sums in self._sums.items():
            if (column := partition.order_columns.get(source)) is not None:
                rows = np.flatnonzero(in_range & partition.table.converted & (column.values >= 0))
                for row in rows.tolist():
                    text = (column.labels or [])[column.values[row]]
                    sums[text] += (partition.conversions[row], partition.revenue[row])

    def finish(self, channels: Collection[str], conversions: float) -> list[SelfReport]:
        """Returns the sums by channel. An answer that names one of the `channels` needs no rule."""
        names = {loosely(one): one for one in (*channels, *(rule.channel for rule in self._rules))}
        found = []
        for source, sums in self._sums.items():
            by_channel: defaultdict[str | None, Floats] = defaultdict(lambda: np.zeros(2))
            for text, amounts in sums.items():
                by_channel[self._by_rule(source, text) or names.get(loosely(text))] += amounts
            if told := sum(count for count, _ in by_channel.values()):
                rows = [
                    SelfReported(channel=name, conversions=count, value=value, share=count / told)
                    for name, (count, value) in by_channel.items()
                ]
                rows.sort(key=lambda row: (row.channel is None, -row.conversions, row.channel))
                found.append(SelfReport(source=source, share=told / conversions, rows=rows))
        return found

    def _by_rule(self, source: Source, text: str) -> str | None:
        for rule in self._rules:
            patterns = rule.promo_codes if source == "promo_code" else rule.survey_answers
            if patterns and fits(text, *patterns):
                return rule.channel
        return None
