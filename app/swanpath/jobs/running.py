"""A job while it runs: its heartbeat, its fenced writes, and what becomes of its errors."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from swanpath.domain.errors import SwanpathError
from swanpath.jobs import queue
from swanpath.jobs.registry import TASKS
from swanpath.runtime import logs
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
        claim: queue.Claim,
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
        """Cheap enough to call at every step of long work."""
        if self._lost.is_set() or self._is_stopping():
            raise queue.LeaseLost

    def checkpointed(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.checkpoint()
            yield item

    def write(self) -> AbstractContextManager[Session]:
        return queue.fenced(self.database, self.claim)

    @contextmanager
    def write_in_turn(self) -> Iterator[Session]:
        """For one write after another. SQLite's waiting writers only poll, and need a gap."""
        self.checkpoint()
        with self.write() as session:
            yield session
        if self.database.is_sqlite and time.monotonic() - self._paused_at > _SECONDS_BETWEEN_GAPS:
            time.sleep(_GAP_SECONDS)
            self._paused_at = time.monotonic()

    @contextmanager
    def finish(self) -> Iterator[Session]:
        """The last write. The job ends in the same transaction, so its work is stored once."""
        with self.write() as session:
            self.end(session)
            yield session

    def end(self, session: Session) -> None:
        session.execute(delete(JobRow).where(JobRow.pk == self.claim.pk))

    def _beat(self) -> None:
        lease = self.settings.lease_seconds
        while not self._ended.wait(min(lease / 4, _LONGEST_BEAT_SECONDS)):
            try:
                if not queue.renew(self.database, self.claim, lease):
                    self._lost.set()
                    return
            except SQLAlchemyError as error:
                log.warning("Job %d could not renew its lease: %s", self.claim.pk, error)


def execute(
    database: Database,
    settings: Settings,
    job_pk: int,
    is_stopping: Callable[[], bool] = lambda: False,
) -> None:
    """Does nothing if the job is gone or taken, so it is safe to call any number of times."""
    if claim := queue.claim(database, job_pk, settings.lease_seconds):
        run(RunningJob(database, settings, claim, is_stopping))


def run(job: RunningJob) -> None:
    """Every job comes through here, whichever process runs it."""
    about = {"job": job.claim.pk, "kind": job.claim.kind, "attempt": job.claim.attempt}
    outside = logs.context.set({**logs.context.get(), **about})
    try:
        _attempt(job)
    finally:
        logs.context.reset(outside)


def _attempt(job: RunningJob) -> None:
    database, claim, started = job.database, job.claim, time.monotonic()
    log.info("Job started")
    try:
        with job:
            TASKS[claim.kind].run(job)
    except queue.LeaseLost:
        log.info("Job stopped")
        # It is still held only if this worker is shutting down, which is no failure of the job.
        queue.release(database, claim)
    except SystemExit:
        queue.release(database, claim)
        raise
    except SwanpathError as error:
        log.info("Job refused: %s", error)
        queue.fail(database, claim, error)
    except Exception as error:
        log.exception("Job failed")
        # A database goes on to quote its statement and the row.
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        queue.fail(database, claim, reason)
    else:
        log.info("Job done", extra=logs.fields(seconds=round(time.monotonic() - started, 3)))
