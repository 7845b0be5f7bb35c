"""Python's garbage collector, set for work in batches."""

import gc


def collect_less_often() -> None:
    """By default, a batch's many small objects set off full collections, and each of those walks
    all that the libraries have loaded. That took half the time of POST /journeys."""
    gc.freeze()
    gc.set_threshold(100_000)
