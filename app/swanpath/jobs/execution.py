"""Runs a claimed job's task, and decides what becomes of its errors."""

import logging
import time
from collections.abc import Callable

from swanpath.domain.errors import SwanpathError
from swanpath.jobs import queue
from swanpath.jobs.leases import LeaseLost
from swanpath.jobs.registry import TASKS
from swanpath.jobs.running import RunningJob
from swanpath.runtime import logs
from swanpath.runtime.settings import Settings
from swanpath.storage import disks
from swanpath.storage.database import Database

log = logging.getLogger(__name__)


def execute(
    database: Database,
    settings: Settings,
    job_pk: int,
    is_stopping: Callable[[], bool] = lambda: False,
) -> None:
    """Claims the job and runs it. Does nothing if it is gone or taken."""
    if claim := queue.claim(database, job_pk, settings.lease_seconds):
        run(RunningJob(database, settings, claim, is_stopping))


def run(job: RunningJob) -> None:
    """Runs the job, with its number and kind on every line that it logs."""
    about = {"job": job.claim.pk, "kind": job.claim.kind, "attempt": job.claim.attempt}
    outside = logs.context.set({**logs.context.get(), **about})
    database, claim, started = job.database, job.claim, time.monotonic()
    log.info("Job started")
    try:
        with job:
            TASKS[claim.kind].run(job)
    except LeaseLost:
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
        queue.fail(database, claim, disks.cause_of(error) or reason)
    else:
        log.info("Job done", extra=logs.fields(seconds=round(time.monotonic() - started, 3)))
    finally:
        logs.context.reset(outside)
