"""A real server on a fresh database, for the benchmarks that go over HTTP."""

import os
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import psycopg
from sqlalchemy import make_url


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
