"""A process that does one job, and is killed at a chosen point of it."""

import itertools
import multiprocessing
import os
import signal

from sqlalchemy import Engine, event

import swanpath.tasks  # noqa: F401
from swanpath.jobs import queue
from swanpath.jobs.execution import run
from swanpath.jobs.running import RunningJob
from swanpath.storage.database import Database


def _work(settings, job_pk, last):
    database, commits = Database(settings), itertools.count()
    claim = queue.claim(database, job_pk, settings.lease_seconds)

    # It is called with the transaction's writes made, and before they are committed.
    @event.listens_for(Engine, "commit")
    def die(_):
        if next(commits) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    run(RunningJob(database, settings, claim))


def is_killed_at_commit(service, last):
    """Runs the next job, and takes it back as a server does. False if it ended before then."""
    # Forked from a process that has loaded the libraries, which would take longer than the job.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "pytest"])
    [job_pk] = queue.waiting(service.database, 1)
    process = context.Process(target=_work, args=(service.settings, job_pk, last))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    queue.take_back_from(service.database, queue.worker_name(process.pid), "it was killed")
    return process.exitcode != 0
