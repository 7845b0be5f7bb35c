"""Writes a log in the raw format of the Criteo Attribution data, with its proportions."""

import gzip
from pathlib import Path

import numpy as np
import polars as pl

_ROWS_PER_USER = 2.7
_CONVERTING_USERS = 0.055
_SECONDS = 30 * 86_400
_ROWS_PER_PIECE = 200_000
_CATEGORY_SIZES = (9, 70, 1829, 21, 51, 30, 57196, 11, 30)


def write_log(file: Path, rows: int, seed: int = 0) -> None:
    """In time order, so that each user's rows are scattered over the whole file."""
    rng = np.random.default_rng(seed)
    # Drawn with replacement from this many, of whom some never come up.
    users = int(1.09 * rows / _ROWS_PER_USER)
    uids = rng.choice(32_000_000, users, replace=False)
    converts = rng.random(users) < _CONVERTING_USERS
    converts_at = np.where(converts, rng.integers(0, 3 * _SECONDS // 2, users), -1)
    campaigns = rng.integers(10**6, 33 * 10**6, 700)
    categories = [rng.integers(10**6, 33 * 10**6, size) for size in _CATEGORY_SIZES]

    with gzip.open(file, "wb", compresslevel=1) as packed:
        for first in range(0, rows, _ROWS_PER_PIECE):
            size = min(_ROWS_PER_PIECE, rows - first)
            times = np.arange(first, first + size) * _SECONDS // rows
            who = rng.integers(0, users, size)
            led_on = converts_at[who] >= times
            clicked = rng.random(size) < 0.36
            piece = {
                "timestamp": times,
                "uid": uids[who],
                "campaign": rng.choice(campaigns, size),
                "conversion": led_on.astype(int),
                "conversion_timestamp": np.where(led_on, converts_at[who], -1),
                "conversion_id": np.where(led_on, who, -1),
                "attribution": (led_on & clicked).astype(int),
                "click": clicked.astype(int),
                "click_pos": np.where(led_on & clicked, 0, -1),
                "click_nb": np.where(led_on & clicked, 1, -1),
                "cost": rng.lognormal(-9.5, 1.3, size).round(15),
                "cpo": rng.random(size).round(12),
                "time_since_last_click": np.where(clicked, rng.integers(0, _SECONDS, size), -1),
            } | {f"cat{n}": rng.choice(labels, size) for n, labels in enumerate(categories, 1)}
            text = pl.DataFrame(piece).write_csv(separator="\t", include_header=not first)
            packed.write(text.encode())
