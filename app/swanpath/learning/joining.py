"""Puts the results of many batches side by side, as they come.

A list of the small results would pin the freed memory between them, which comes to gigabytes.
"""

from collections.abc import Iterable

import numpy as np

from swanpath.learning.arrays import Floats


class Joiner:
    def __init__(self, columns: int) -> None:
        self.whole: Floats = np.empty((0, columns))
        self._filled = 0

    def add(self, part: Floats) -> None:
        if not self._filled:
            self.whole = np.empty((len(part), self.whole.shape[1]))
        start, self._filled = self._filled, self._filled + part.shape[1]
        self.whole[:, start : self._filled] = part


def joined(parts: Iterable[Floats], columns: int) -> Floats:
    joiner = Joiner(columns)
    for part in parts:
        joiner.add(part)
    return joiner.whole
