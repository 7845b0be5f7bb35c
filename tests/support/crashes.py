"""A server that is killed often, as a site for a walk.

It runs its jobs itself, with the store's sizes shrunken, and is forked from a process that has
loaded the libraries. So a kill meets folds, splits and merges too.
"""

import multiprocessing
import threading
import time
from contextlib import suppress

import httpx
import psycopg
import pytest
import uvicorn
from sqlalchemy import update
from sqlalchemy.exc import SQLAlchemyError

from swanpath.jobs.dispatcher import JobThread
from swanpath.jobs.registry import SWEEPS, Priority
from swanpath.runtime.settings import Settings
from swanpath.server.app import create_app
from swanpath.services.service import Service
from swanpath.storage.tables import JobRow
from tests.support.api import shrink_store
from tests.support.mayhem import FaultySite
from tests.support.processes import Postgres, free_port, wait_until

# A new server takes seconds to warm up, so on Postgres most faults end its transactions instead.
_SHARE_OF_CUTS = 0.9
_END_OTHER_SESSIONS = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
)


def _serve(settings, port):
    shrink_store(pytest.MonkeyPatch())
    service = Service(settings)
    with service.database.write() as session:
        # Their holder is dead, and waiting for their leases to end would show nothing more.
        session.execute(update(JobRow).values(worker=None, lease_ends_at=None))

    def sweep():
        while True:
            with suppress(SQLAlchemyError):
                for look in SWEEPS:
                    look(service.database)
            time.sleep(0.3)

    threading.Thread(target=sweep, daemon=True).start()
    for _ in range(2):
        JobThread(service.database, settings, Priority.TRAINING).start()
    uvicorn.run(create_app(service), port=port, lifespan="off", log_config=None)


class Crashes(FaultySite):
    """The faults kill the server with its jobs, or end its sessions on Postgres."""

    def __init__(self, folder, on_postgres, seed, chance, most):
        super().__init__(seed, chance, most)
        url = self.enter_context(Postgres()).url + "postgres" if on_postgres else None
        self._settings, self._port = (
            Settings(home=folder, database_url=url, lease_seconds=3),
            free_port(),
        )
        self._forks = multiprocessing.get_context("forkserver")
        self._forks.set_forkserver_preload([__name__])
        address = f"http://127.0.0.1:{self._port}"
        self.http = self.enter_context(httpx.Client(base_url=address, timeout=60, trust_env=False))
        self._start()
        self.callback(self._kill)

    def _strike(self, ended):
        if ended.wait(0.004 * 100 ** self._random.random()):
            return
        if self._settings.database_url and self._random.random() < _SHARE_OF_CUTS:
            self.faults["database sessions"] += 1
            with psycopg.connect(self._settings.database_url, autocommit=True) as connection:
                connection.execute(_END_OTHER_SESSIONS)
        else:
            self.faults["server and jobs"] += 1
            self._kill()
            self._start()

    def _start(self):
        def answers():
            assert self._server.is_alive()
            with suppress(httpx.TransportError):
                return self.http.get("/health").is_success

        self._server = self._forks.Process(target=_serve, args=(self._settings, self._port))
        self._server.start()
        wait_until(answers, "the server answers")

    def _kill(self):
        self._server.kill()
        self._server.join()
