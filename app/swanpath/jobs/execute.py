"""Runs one job. Celery workers and local processes both come through here."""

import logging
import pkgutil
import time
from collections.abc import Callable

from swanpath.domain import logs
from swanpath.domain.errors import SwanpathError
from swanpath.domain.settings import Settings
from swanpath.jobs import queue
from swanpath.jobs.running import RunningJob
from swanpath.storage.database import Database

log = logging.getLogger(__name__)

# By name, so that a process loads PyTorch only if it trains.
_STEPS = {
    "prepare": "training:prepare",
    "train": "training:train",
    "finish": "training:finish",
    "import": "importing:run_import",
    "undo": "undoing:undo",
    "restitch": "restitching:restitch",
    "tidy": "cleaning:tidy",
    "purge": "cleaning:purge",
}


def step_of(kind: str) -> Callable[[RunningJob], None]:
    step: Callable[[RunningJob], None] = pkgutil.resolve_name(f"swanpath.jobs.{_STEPS[kind]}")
    return step


def execute(
    database: Database,
    settings: Settings,
    job_pk: int,
    is_stopping: Callable[[], bool] = lambda: False,
) -> None:
    """Does nothing if the job is gone or taken, so it is safe to call any number of times."""
    claim = queue.claim(database, job_pk, settings.lease_seconds)
    if claim is None:
        return
    job = {"job": claim.pk, "kind": claim.kind, "attempt": claim.attempt}
    outside = logs.context.set({**logs.context.get(), **job})
    try:
        _attempt(RunningJob(database, settings, claim, is_stopping))
    finally:
        logs.context.reset(outside)


def _attempt(job: RunningJob) -> None:
    database, claim, started = job.database, job.claim, time.monotonic()
    log.info("Job started")
    try:
        with job:
            step_of(claim.kind)(job)
    except queue.LeaseLost:
        log.info("Job stopped")
        # It is still held only if this worker is shutting down, which is no failure of the job.
        queue.release(database, claim)
    except SystemExit:
        queue.release(database, claim)
        raise
    except SwanpathError as error:
        log.info("Job refused: %s", error)
        queue.fail(database, claim, str(error), retry=False)
    except Exception as error:
        log.exception("Job failed")
        # A database goes on to quote its statement and the row.
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        queue.fail(database, claim, reason, retry=True)
    else:
        log.info("Job done", extra=logs.fields(seconds=round(time.monotonic() - started, 3)))
