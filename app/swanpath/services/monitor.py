"""Asks the database and the broker how they are, and does not wait for one that is frozen."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Generic, TypeVar

from swanpath.jobs import queue
from swanpath.jobs.broker import Broker
from swanpath.storage.database import Database

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 2.0


@dataclass(frozen=True)
class Condition:
    reachable: dict[str, bool]
    backlog: list[queue.Backlog] | None


class Monitor:
    def __init__(self, database: Database, broker: Broker | None) -> None:
        self._database = _Probe("database", lambda: queue.backlog(database))
        self._broker = None if broker is None else _Probe("broker", broker.is_reachable)

    async def condition(self) -> Condition:
        if self._broker is None:
            backlog, others = await self._database.answer(), {}
        else:
            backlog, answers = await asyncio.gather(self._database.answer(), self._broker.answer())
            others = {"broker": bool(answers)}
        return Condition({"database": backlog is not None, **others}, backlog)


class _Probe(Generic[T]):
    """Runs a health check on a thread of its own, since hung requests may hold all the others.

    Callers share a check that is still running, so a long freeze ties up one thread and no more.
    """

    def __init__(self, name: str, ask: Callable[[], T]) -> None:
        self._name, self._ask = name, ask
        self._open: Future[T | None] | None = None

    async def answer(self) -> T | None:
        """Returns the check's result, or None if it fails or is late."""
        if self._open is None or self._open.done():
            self._open = Future()
            # From now on, a caller that gives up cannot cancel it for the others.
            self._open.set_running_or_notify_cancel()
            threading.Thread(target=self._fill, args=[self._open], daemon=True).start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._open), _PATIENCE_SECONDS)
        except TimeoutError:
            return None

    def _fill(self, future: Future[T | None]) -> None:
        try:
            future.set_result(self._ask())
        except Exception as error:
            log.warning("The %s did not answer: %s", self._name, error)
            future.set_result(None)
