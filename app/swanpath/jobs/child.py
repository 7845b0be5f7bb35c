"""A child of the local runner. It takes a log level as its argument, and settings as a line."""

import logging
import os
import sys
import threading
import time

from sqlalchemy.exc import SQLAlchemyError

from swanpath.jobs import queue
from swanpath.jobs.running import execute, step_of
from swanpath.runtime import logs
from swanpath.runtime.process import dedicate_to_jobs
from swanpath.runtime.settings import Settings
from swanpath.storage.database import Database

log = logging.getLogger("swanpath.jobs.child")

_POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 2
_IDLE_SECONDS = 60


def main() -> None:
    logs.configure(int(sys.argv[1]))
    settings = Settings.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    dedicate_to_jobs()
    database = Database(settings)
    idle_since = time.monotonic()
    while time.monotonic() - idle_since < _IDLE_SECONDS:
        try:
            if jobs := queue.waiting(database, 1):
                execute(database, settings, jobs[0])
                idle_since = time.monotonic()
            else:
                if queue.is_training(database):
                    step_of("train")  # Loads PyTorch while another child freezes the data.
                time.sleep(_POLL_SECONDS)
        except SQLAlchemyError as error:
            log.warning("The database did not answer: %s", error)
            time.sleep(_OUTAGE_SECONDS)


def _end_with_parent() -> None:
    """The pipe closes however the parent ends, even if it is killed."""
    # A buffered read would hold a lock that the interpreter needs when it exits.
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
