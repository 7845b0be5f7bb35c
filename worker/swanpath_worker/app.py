"""The Celery application: `swanpath worker`, or `celery -A swanpath_worker.app worker`."""

import ctypes
import logging
import multiprocessing
from contextlib import closing, suppress
from functools import cache

from celery import signals
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

import swanpath.tasks  # noqa: F401 (it registers them)
from swanpath.domain.errors import BadSetup
from swanpath.jobs import queue
from swanpath.jobs.broker import TASK, Broker, celery_app
from swanpath.jobs.registry import JOB_WAITS
from swanpath.jobs.workers import Worker
from swanpath.runtime import logs
from swanpath.runtime.settings import load_settings
from swanpath.storage.database import Database
from swanpath.storage.migrate import is_current

log = logging.getLogger("swanpath.worker")

settings = load_settings()
if settings.broker_url is None:
    raise BadSetup(
        "A worker needs SWANPATH_BROKER_URL, such as redis://localhost:6379/0. "
        "Without a broker, `swanpath serve` trains by itself and needs no worker."
    )
app = celery_app(settings)

# In shared memory: the main process gets the signal, and its forks run the jobs.
_stopping = multiprocessing.RawValue(ctypes.c_bool)


def run_job(job_pk: int) -> None:
    """Runs the waiting jobs in the queue's order, whichever of them the message was sent for.

    A message that is dropped here is sent again, for as long as its job waits.
    """
    database, broker, worker = _connect()
    try:
        while not _stopping.value:
            if not is_current(database):
                log.warning("The database is not yet migrated to this version. Start the server.")
                return
            # Other workers hear of the jobs that may start now, even while no server is running.
            broker.dispatch()
            if not (jobs := queue.waiting(database, 1)):
                return
            # PyTorch loads only now: that can hang in a process which was forked after it loaded.
            worker.execute(jobs[0])
    except BadSetup as error:
        log.error(str(error))
    except SQLAlchemyError as error:
        log.warning("The database did not answer: %s", error)


@cache
def _connect() -> tuple[Database, Broker, Worker]:
    """On first use, so that each forked process gets connections of its own."""
    database = Database(settings)
    broker = Broker(database, settings)

    def announce_at_once(session: Session) -> None:
        """A job's helpers would otherwise wait for the server's next look at the queue."""
        if session.info.get(JOB_WAITS):
            with suppress(SQLAlchemyError):
                broker.dispatch()

    database.after_commit.append(announce_at_once)
    return database, broker, Worker(database, settings, lambda: _stopping.value)


def _refuse_a_newer_database() -> None:
    """One that is away or older is no reason not to start: each job looks again."""
    with closing(Database(settings)) as database, suppress(SQLAlchemyError):
        is_current(database)


def _set_up_logs(logfile: str | None, **_: object) -> None:
    logs.configure(settings.log_level, logfile)


def _try_the_broker(**_: object) -> None:
    """It says why a certificate is refused, where Celery would only try again and again."""
    with closing(Database(settings)) as database, closing(Broker(database, settings)) as broker:
        broker.is_reachable()


def _announce(**_: object) -> None:
    log.info("Worker ready")


def _hand_jobs_back(**_: object) -> None:
    _stopping.value = True


def _end_helpers(**_: object) -> None:
    if _connect.cache_info().currsize:
        _connect()[2].close()


_refuse_a_newer_database()
app.task(name=TASK)(run_job)
signals.setup_logging.connect(_set_up_logs)
signals.celeryd_after_setup.connect(_try_the_broker)
signals.worker_ready.connect(_announce)
signals.worker_shutting_down.connect(_hand_jobs_back)
signals.worker_process_shutdown.connect(_end_helpers)
