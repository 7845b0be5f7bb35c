"""A child process of the local runner. Its settings arrive as one line on standard input."""

import logging
import os
import sys
import threading
import time

from swanpath.domain.garbage import collect_less_often
from swanpath.domain.settings import Settings
from swanpath.jobs import queue
from swanpath.jobs.execute import execute, step_of
from swanpath.storage.database import Database

_POLL_SECONDS = 0.1
_IDLE_SECONDS = 60


def main() -> None:
    settings = Settings.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logging.basicConfig(level=logging.WARNING)
    if hasattr(os, "nice"):
        os.nice(10)  # Requests come before training.

    collect_less_often()
    database = Database(settings)
    idle_since = time.monotonic()
    while time.monotonic() - idle_since < _IDLE_SECONDS:
        if jobs := queue.waiting(database, 1):
            execute(database, settings, jobs[0])
            idle_since = time.monotonic()
        else:
            if queue.is_training(database):
                step_of("train")  # Loads PyTorch while another child freezes the data.
            time.sleep(_POLL_SECONDS)


def _end_with_parent() -> None:
    """The pipe closes however the parent ends, even if it is killed."""
    # A buffered read would hold a lock that the interpreter needs when it exits.
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
