"""Lets one stage of a pipeline work while the next is busy."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Makes the next item on another thread. No item may be None."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, remaining, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, remaining, None)
            yield item
