"""A job while it runs: its heartbeat, its fenced writes, and the work that it shares out."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from swanpath.jobs import leases, queue, shares
from swanpath.jobs.registry import Task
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

# Fewer shares are done before a helper would have started.
FEWEST_SHARED = 3
MOST_HELPERS = 15
# After so long, a helper gives its worker to any job that has a better right to it.
HELPER_TURN_SECONDS = 1.0
_POLL_SECONDS = 0.03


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

    @contextmanager
    def helped_by(self, helper: Task, count: int, **arguments: Any) -> Iterator[Iterator[int]]:
        """Shares the numbers below `count` with jobs of the `helper` task, and yields this job's.

        The numbers end only when all are done, the helpers' too. They include those that a helper
        died or failed on, so the work for a number must be safe to do twice.
        """
        if count < FEWEST_SHARED:
            yield self.checkpointed(range(count))
            return
        claim = self.claim
        with self.write() as session:
            shares.offer(session, claim.pk, count)
            for _ in range(min(count - 1, MOST_HELPERS)):
                owners = (claim.dataset_pk, claim.model_pk, claim.import_pk)
                helper.enqueue(session, *owners, **arguments).parent_pk = claim.pk
        try:
            yield self._own_shares()
        finally:
            # Whatever took the job away has taken its helpers too.
            with suppress(leases.LeaseLost), self.write() as session:
                shares.withdraw(session, claim.pk)

    def shares(self, backwards: bool = False) -> Iterator[int]:
        """Yields a helper's numbers, and then ends its job. Each counts as done when the next is
        asked for, so its results must be stored by then. A helper that takes them `backwards` lets
        its parent foresee which it will want."""
        number, turn_began = None, time.monotonic()
        while (number := shares.take(self.database, self.claim, number, backwards)) is not None:
            self.checkpoint()
            yield number
            if time.monotonic() - turn_began >= HELPER_TURN_SECONDS:
                if queue.is_outranked(self.database, self.claim):
                    with self.write() as session:
                        shares.mark_done(session, self.claim, number)
                        queue.send_to_the_back(session, self.claim)
                    return
                turn_began = time.monotonic()
        with suppress(leases.LeaseLost), self.finish():
            pass

    def _own_shares(self) -> Iterator[int]:
        database, claim, number = self.database, self.claim, None
        looked_at = time.monotonic()
        while True:
            self.checkpoint()
            if (number := shares.take(database, claim, done=number)) is None:
                if not (unfinished := shares.unfinished(database, claim.pk)):
                    # None is left either if this job was taken back, with its work half done.
                    with self.write():
                        return
                number = next((one for one, is_left in unfinished.items() if is_left), None)
            if number is not None:
                yield number
                continue
            time.sleep(_POLL_SECONDS)
            if time.monotonic() - looked_at > _LONGEST_BEAT_SECONDS:
                # No server may be running to notice a helper that has died.
                queue.take_back_expired(database)
                looked_at = time.monotonic()

    def _beat(self) -> None:
        lease = self.settings.lease_seconds
        while not self._ended.wait(min(lease / 4, _LONGEST_BEAT_SECONDS)):
            try:
                if not leases.renew(self.database, self.claim, lease):
                    self._lost.set()
                    return
            except SQLAlchemyError as error:
                log.warning("Job %d could not renew its lease: %s", self.claim.pk, error)
