"""A whole installation of real processes, which several tests disturb in turn."""

import json
import re
from contextlib import ExitStack

import psutil
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text

from swanpath.runtime.settings import Settings
from swanpath.storage.database import Database
from tests.support.api import ok
from tests.support.processes import Server, Worker, has_ended, wait_until

# In the key, and in every id and channel that the tests send. No log may hold it.
PRIVATE = "hush"
KEY = f"{PRIVATE}-key"
# A wait for it overlaps the restart of what was killed, and a busy machine seldom stalls so long.
LEASE_SECONDS = 5


class Installation(ExitStack):
    def __init__(self, folder, **settings):
        super().__init__()
        self.folder, self.scratch = folder, folder / "scratch"
        self.scratch.mkdir()
        self.settings = settings | {"api_keys": KEY, "lease_seconds": LEASE_SECONDS, "workers": 1}
        self.database = Database(Settings(**self.settings))
        self.callback(self.database.close)
        self._log = self.enter_context((folder / "log").open("ab"))
        self.server, self.workers = None, []

    @property
    def http(self):
        return self.server.http

    def start_server(self):
        server = self.enter_context(Server(self._log, self.scratch, **self.settings))
        server.http.headers["Authorization"] = f"Bearer {KEY}"
        return server

    def bring_up(self, workers=0):
        """Starts whatever is missing, so that a test need not repair what it broke."""
        self.workers = [worker for worker in self.workers if worker.is_alive]
        while len(self.workers) < workers:
            self.workers.append(
                self.enter_context(Worker(self._log, self.scratch, **self.settings))
            )
        if self.server is None or not self.server.is_alive:
            self.server = self.start_server()
        for worker in self.workers:
            self.wait_for_line(message="Worker ready", pid=worker.popen.pid)

    def sql(self, statement, **values):
        opened = self.database.read if statement.startswith("SELECT") else self.database.write
        with opened() as session:
            result = session.connection().execute(text(statement), values)
            return result.all() if result.returns_rows else None

    def count(self, rows, **values):
        return self.sql(f"SELECT count(*) FROM {rows}", **values)[0][0]

    def wait_until_idle(self):
        wait_until(lambda: not self.count("jobs"), "no job is left")

    def freeze_worker(self, start, job_is):
        """Calls `start`, and freezes a process while it holds a job that meets the SQL condition.

        Returns what `start` gave, and the process. Work that slips through is started again.
        """
        query = f"SELECT worker FROM jobs WHERE worker IS NOT NULL AND {job_is}"

        def holders():
            return [name for (name,) in self.sql(query)]

        def attempt():
            started = start()
            while self.count("jobs"):
                wait_until(lambda: holders() or not self.count("jobs"), "a job gets that far")
                for name in holders():
                    process = psutil.Process(int(name.rpartition(":")[2]))
                    process.suspend()
                    if name in holders():
                        return started, process
                    process.resume()
            return None

        return wait_until(attempt, "a worker is caught")

    def kill_server(self):
        children = self.server.children()
        self.server.kill()
        for child in children:
            child.resume()
        wait_until(lambda: all(map(has_ended, children)), "no orphan is left")

    def log_text(self):
        return (self.folder / "log").read_text()

    def lines(self, **having):
        lines = map(json.loads, re.findall(r"^\{.*\}$", self.log_text(), re.MULTILINE))
        return [line for line in lines if having.items() <= line.items()]

    def wait_for_line(self, **having):
        return wait_until(lambda: self.lines(**having), f"the log has {having}")[0]


def metric(http, name, **labels):
    """The sum of its samples with those labels, or None if there is none."""
    response = http.get("/metrics")
    assert response.status_code == 200
    values = [
        sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


def wait_until_ready(http):
    wait_until(lambda: http.get("/ready").status_code == 200, "it is ready")


def wait_for_import(http, import_id):
    url = f"/imports/{import_id}"
    return wait_until(lambda: (one := ok(http.get(url)))["finished_at"] and one, "it has ended")
