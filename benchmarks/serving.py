"""A real server on a fresh database, for the benchmarks that go over HTTP."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import psycopg
from sqlalchemy import make_url

from swanpath.client import steps
from swanpath.client.connection import Connection
from swanpath.client.errors import require_ready


@dataclass
class Served:
    url: str
    environment: dict[str, str]
    # Resident bytes of the server and its children together, at the fullest moment.
    peak_memory: int = 0
    # The same of the largest single process.
    peak_of_one: int = 0


@contextmanager
def served(postgres: str | None = None, broker_url: str = "") -> Iterator[Served]:
    """On SQLite; or, given the URL of a Postgres server, on a database that is made for this."""
    with tempfile.TemporaryDirectory() as home, _database(postgres) as database_url:
        others = {k: v for k, v in os.environ.items() if not k.startswith("SWANPATH_")}
        environment = others | {
            "SWANPATH_HOME": home,
            "SWANPATH_DATABASE_URL": database_url,
            "SWANPATH_BROKER_URL": broker_url,
        }
        process = subprocess.Popen(
            [sys.executable, "-m", "swanpath", "serve", "--port", "0"],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        try:
            url = next(word for word in process.stdout.readline().split() if "://" in word)
            server = Served(url, environment)
            threading.Thread(target=_watch_memory, args=(process, server), daemon=True).start()
            yield server
        finally:
            process.terminate()
            process.wait()


@contextmanager
def _database(postgres: str | None) -> Iterator[str]:
    if postgres is None:
        yield ""
        return
    name = f"swanpath_benchmark_{uuid.uuid4().hex}"
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield make_url(postgres).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def _watch_memory(process: subprocess.Popen, server: Served) -> None:
    parent, pause = psutil.Process(process.pid), threading.Event()
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            used = [one.memory_info().rss for one in [parent, *parent.children()]]
            server.peak_memory = max(server.peak_memory, sum(used))
            server.peak_of_one = max(server.peak_of_one, *used)
        pause.wait(0.2)


class Remote(Connection):
    """The client's steps in the API's own documents, with no frames and no warnings."""

    def __init__(self, url: str, dataset: str = "default") -> None:
        super().__init__(url, dataset=dataset)

    def send(self, journeys: Iterable[dict[str, Any]]) -> None:
        steps.store(self, "journeys", journeys, None)

    def import_file(self, path: Path, **mapping: Any) -> Any:
        with path.open("rb") as file:
            query = {"mapping": json.dumps(mapping)}
            return self._ready(
                "/imports", self.call("POST", "/imports", params=query, content=file)
            )

    def train(self, progress: steps.Progress = None, **config: Any) -> Any:
        return self._ready("/models", self.call("POST", "/models", json=config), progress)

    def report(self, **query: Any) -> Any:
        return self.computed("/reports/attribution", query)

    def _ready(self, route: str, started: Any, progress: steps.Progress = None) -> Any:
        ended = steps.finished(self, route + "/{}", started["id"], progress)
        require_ready(ended)
        return ended
