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
    # Resident bytes of the server and its children together, at the fullest moment.
    peak_memory: int = 0


@contextmanager
def served(postgres: str | None) -> Iterator[Served]:
    """On SQLite; or, given the URL of a Postgres server, on a database that is made for this."""
    with tempfile.TemporaryDirectory() as home, _database(postgres) as database_url:
        others = {k: v for k, v in os.environ.items() if not k.startswith("SWANPATH_")}
        process = subprocess.Popen(
            [sys.executable, "-m", "swanpath", "serve", "--port", "0"],
            env=others | {"SWANPATH_HOME": home, "SWANPATH_DATABASE_URL": database_url},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        try:
            server = Served(next(w for w in process.stdout.readline().split() if "://" in w))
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
            used = sum(one.memory_info().rss for one in [parent, *parent.children()])
            server.peak_memory = max(server.peak_memory, used)
        pause.wait(0.2)
