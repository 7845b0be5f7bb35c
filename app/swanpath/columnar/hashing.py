"""Randomness that never changes.

Who is held out, and a stored model's dropout masks, must be the same in every release. The
generators of NumPy and PyTorch do not promise that, so these come from hashes.
"""

import hashlib
import math

import numpy as np

from swanpath.columnar.arrays import Floats, Hashes

_GOLDEN = 0x9E3779B97F4A7C15
_EMPTY_DIGEST = hashlib.blake2b(digest_size=8)


def hash_text(text: str) -> int:
    # A copy takes half as long as setting up a new one.
    digest = _EMPTY_DIGEST.copy()
    digest.update(text.encode())
    return int.from_bytes(digest.digest(), "big")


def scrambled(hashes: Hashes, salt: int = 0) -> Hashes:
    """Returns another hash for each, by the SplitMix64 finaliser."""
    bits = hashes + np.uint64(salt * _GOLDEN % 2**64)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def uniform(hashes: Hashes, salt: int) -> Floats:
    """Returns a number strictly between 0 and 1 for each hash."""
    return np.asarray(((scrambled(hashes, salt) >> np.uint64(12)) + 0.5) / 2**52)


def fixed_uniform(shape: tuple[int, ...], name: str) -> Floats:
    """Returns uniform numbers that depend only on the shape and the name."""
    steps = np.arange(math.prod(shape), dtype=np.uint64) * np.uint64(_GOLDEN)
    return uniform(steps, hash_text(name)).reshape(shape)
