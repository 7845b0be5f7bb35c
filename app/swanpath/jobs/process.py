"""Sets up a process that does nothing but jobs."""

import os

from swanpath.domain.garbage import collect_less_often


def dedicate_to_jobs() -> None:
    if hasattr(os, "nice"):
        os.nice(10)  # Requests come before training.
    collect_less_often()
