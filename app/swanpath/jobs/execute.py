"""Runs one job. Celery workers and local processes both come through here."""

import logging
import pkgutil
from collections.abc import Callable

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


def execute(database: Database, settings: Settings, job_pk: int) -> None:
    """Does nothing if the job is gone or taken, so it is safe to call any number of times."""
    claim = queue.claim(database, job_pk, settings.lease_seconds)
    if claim is None:
        return
    try:
        with RunningJob(database, settings, claim) as job:
            step_of(claim.kind)(job)
    except queue.LeaseLost:
        log.info("Job %d was cancelled or handed to another worker", job_pk)
    except SwanpathError as error:
        queue.fail(database, claim, str(error), retry=False)
    except Exception as error:
        log.exception("Job %d (%s) failed", job_pk, claim.kind)
        queue.fail(database, claim, f"{type(error).__name__}: {error}", retry=True)
