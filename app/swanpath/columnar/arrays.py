"""The array types used throughout, and joining the results of many batches."""

import base64
import io
from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
# For a field of a pydantic model that is stored as JSON.
StoredFloats = Annotated[
    Floats,
    PlainValidator(lambda given: np.asarray(given, np.float64)),
    PlainSerializer(lambda array: array.tolist()),
]


def _packed(array: Floats) -> str:
    file = io.BytesIO()
    np.save(file, array)
    return base64.b64encode(file.getvalue()).decode()


def _unpacked(given: str | Floats) -> Floats:
    return np.load(io.BytesIO(base64.b64decode(given))) if isinstance(given, str) else given


# Likewise, for a large array: it keeps its shape and precision, and is quicker to read.
PackedFloats = Annotated[Floats, PlainValidator(_unpacked), PlainSerializer(_packed)]
PackedInts = Annotated[Ints, PlainValidator(_unpacked), PlainSerializer(_packed)]


def distinct(codes: Ints) -> tuple[Ints, Ints]:
    """Returns the distinct codes in order, and each one's place among them. None may be negative.
    Codes of a small range are counted, which is several times as quick as sorting them."""
    if codes.max(initial=0) > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    is_used = np.bincount(codes) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[codes]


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
