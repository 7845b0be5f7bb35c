"""The server's background thread: takes back expired jobs, keeps schedules, and gets jobs started.

A request only commits a job and calls `wake`, so no broker can slow it down.
"""

import logging
import threading

from sqlalchemy.exc import SQLAlchemyError

from swanpath.jobs import queue
from swanpath.jobs.broker import Broker
from swanpath.jobs.local import LocalRunner
from swanpath.runtime.settings import Settings
from swanpath.storage.database import Database
from swanpath.tasks.training import start_due_updates

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 1.0
_STOP_SECONDS = 10.0


class Dispatcher:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self.broker = Broker(database, settings) if settings.broker_url else None
        self._runner = self.broker or LocalRunner(database, settings)
        self._woken = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        if self._thread.is_alive():
            # A frozen database must not hold up the end. Leases give the jobs back in that case.
            self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        while not self._stopping:
            try:
                queue.take_back_expired(self._database)
                start_due_updates(self._database)
                self._runner.dispatch()
            except SQLAlchemyError as error:
                log.warning("Jobs cannot be dispatched while the database is away: %s", error)
            except Exception:
                log.exception("Dispatching failed, and will be tried again")
            self._woken.wait(_SWEEP_SECONDS)
            self._woken.clear()
        try:
            self._runner.close()
        except SQLAlchemyError as error:
            log.warning("Jobs cannot be handed back while the database is away: %s", error)
