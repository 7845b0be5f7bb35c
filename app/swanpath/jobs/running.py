"""A job while it runs: its heartbeat and its fenced writes."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from swanpath.jobs import leases
from swanpath.runtime.settings import Settings
from swanpath.storage.database import Database
from swanpath.storage.tables import JobRow

log = logging.getLogger(__name__)

T = TypeVar("T")

# Also how soon a cancelled job stops.
_LONGEST_BEAT_SECONDS = 2.0
# A waiting writer tries again every tenth of a second.
_GAP_SECONDS = 0.11
_SECONDS_BETWEEN_GAPS = 2.0


class RunningJob:
    def __init__(
        self,
        database: Database,
        settings: Settings,
        claim: leases.Claim,
        is_stopping: Callable[[], bool] = lambda: False,
    ) -> None:
        self.database, self.settings, self.claim = database, settings, claim
        self._is_stopping = is_stopping
        self._paused_at = time.monotonic()
        self._lost = threading.Event()
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "RunningJob":
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._heart.join()

    def checkpoint(self) -> None:
        """Raises `LeaseLost` if the job must stop. Cheap enough for every step of long work."""
        if self._lost.is_set() or self._is_stopping():
            raise leases.LeaseLost

    def checkpointed(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.checkpoint()
            yield item

    def write(self) -> AbstractContextManager[Session]:
        return leases.fenced(self.database, self.claim)

    @contextmanager
    def write_in_turn(self) -> Iterator[Session]:
        """Yields one of a run of writes, and leaves gaps for SQLite's waiting writers."""
        self.checkpoint()
        with self.write() as session:
            yield session
        if self.database.is_sqlite and time.monotonic() - self._paused_at > _SECONDS_BETWEEN_GAPS:
            time.sleep(_GAP_SECONDS)
            self._paused_at = time.monotonic()

    @contextmanager
    def finish(self) -> Iterator[Session]:
        """Yields the transaction that ends the job, so that its work is stored once."""
        with self.write() as session:
            self.end(session)
            yield session

    def end(self, session: Session) -> None:
        session.execute(delete(JobRow).where(JobRow.pk == self.claim.pk))

    def _beat(self) -> None:
        lease = self.settings.lease_seconds
        while not self._ended.wait(min(lease / 4, _LONGEST_BEAT_SECONDS)):
            try:
                if not leases.renew(self.database, self.claim, lease):
                    self._lost.set()
                    return
            except SQLAlchemyError as error:
                log.warning("Job %d could not renew its lease: %s", self.claim.pk, error)
