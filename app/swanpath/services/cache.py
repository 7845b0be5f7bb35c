"""Remembers slow work. A key must name every input, so that an entry is never stale."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, Future[T]] = OrderedDict()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A failure is raised, and then forgotten."""
        future = self._future(key, compute)
        if future.exception() is not None:
            with self._lock:
                self._entries.pop(key, None)
        return future.result()

    def get_within(self, seconds: float, key: Hashable, compute: Callable[[], T]) -> T | None:
        """None if it takes longer. The work goes on, and a later call finds it."""
        done, _ = wait([self._future(key, compute)], seconds)
        return self.get(key, compute) if done else None

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def _future(self, key: Hashable, compute: Callable[[], T]) -> Future[T]:
        with self._lock:
            entries = self._entries
            if key not in entries:
                entries[key] = Future()
                # A daemon, so that long work never holds up a shutdown.
                threading.Thread(target=_fill, args=(entries[key], compute), daemon=True).start()
            entries.move_to_end(key)
            for oldest in [old for old in entries if entries[old].done()][: -self._size]:
                del entries[oldest]
            return entries[key]


def _fill(future: Future[T], compute: Callable[[], T]) -> None:
    try:
        future.set_result(compute())
    except Exception as error:
        future.set_exception(error)
