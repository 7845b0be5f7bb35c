"""The bad rows and the warnings that reading a file brought to light."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable

from swanpath.domain.errors import InvalidInput
from swanpath.schemas.imports import MOST_LISTED, Outcome, Rejection

_MOST_NAMED = 12


class Diagnostics:
    def __init__(self) -> None:
        self.rows = 0
        self.rejected_rows = 0
        # Those on the earliest lines.
        self.rejected: list[Rejection] = []
        self._repeats = 0
        self._repeated_lines: list[int] = []
        self._counts: dict[str, float] = {}
        self._names: dict[str, Counter[str]] = {}

    def reject(self, rejections: Iterable[Rejection], rows: int) -> None:
        self.rejected_rows += rows
        self.rejected = sorted([*self.rejected, *rejections], key=lambda one: one.line)[
            :MOST_LISTED
        ]

    def require_no_bad_rows(self) -> None:
        for fault in self.rejected:
            raise InvalidInput(f"line {fault.line}, {fault.reason}")

    def repeat(self, lines: Collection[int]) -> None:
        self._repeats += len(lines)
        self._repeated_lines = heapq.nsmallest(_MOST_NAMED, [*self._repeated_lines, *lines])

    def warn(self, text: str) -> None:
        self._counts[text] = 0

    def tally(self, text: str, count: float) -> None:
        """A warning that will end in the sum of the counts."""
        if count:
            self._counts[text] = self._counts.get(text, 0) + count

    def name(self, text: str, counts: Iterable[tuple[str, int]]) -> None:
        """A warning that will end in the most frequent of the names."""
        if named := dict(counts):
            names = self._names.setdefault(text, Counter())
            names.update(named)
            self._names[text] = Counter(dict(names.most_common(MOST_LISTED)))

    def copy_to(self, outcome: Outcome) -> None:
        outcome.rows, outcome.warnings = self.rows, self.warnings
        outcome.rejected_rows, outcome.rejected = self.rejected_rows, self.rejected

    @property
    def warnings(self) -> list[str]:
        counted = [f"{text}: {n:,.10g}." if n else text for text, n in self._counts.items()]
        if self._repeats:
            lines = ", ".join(f"line {line}" for line in self._repeated_lines)
            more = " and more" if self._repeats > _MOST_NAMED else ""
            counted.append(
                f"Duplicate rows, which repeat an earlier one and count once: {self._repeats:,} "
                f"({lines}{more})."
            )
        return counted + [f"{text}: {_listing(names)}." for text, names in self._names.items()]


def _listing(names: Counter[str]) -> str:
    listed = ", ".join(f"{name[:60]!r} ({n:,})" for name, n in names.most_common(_MOST_NAMED))
    return f"{listed} and more" if len(names) > _MOST_NAMED else listed
