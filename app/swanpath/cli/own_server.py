"""The API on the local database, for one command. So each command is written once, for HTTP."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from sqlalchemy import select

from swanpath.jobs.running import execute
from swanpath.runtime.process import collect_less_often
from swanpath.runtime.settings import load_settings
from swanpath.server.app import create_app
from swanpath.server.serving import listen, url_of
from swanpath.services.service import Service
from swanpath.storage.tables import JobRow


@contextmanager
def own_server(jobs: bool) -> Iterator[tuple[str, str]]:
    """Yields its URL, and the key that keeps the machine's other users out."""
    key = secrets.token_hex(24)
    service = Service(load_settings().model_copy(update={"api_keys": [key]}))
    collect_less_often()
    # With no lifespan, a command that only reads starts no job and no scheduled update.
    config = uvicorn.Config(
        create_app(service), lifespan="off", log_config=None, timeout_graceful_shutdown=1
    )
    try:
        if jobs:
            service.start()
        listener = listen("127.0.0.1", 0, service.settings)
        with in_background(uvicorn.Server(config), listener) as url:
            yield url, key
        if jobs:
            _clean_up(service)
    finally:
        service.stop()


@contextmanager
def in_background(server: uvicorn.Server, listener: socket.socket) -> Iterator[str]:
    """Yields its URL."""
    url = url_of(listener)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()


def _clean_up(service: Service) -> None:
    """What was deleted must not stay in the database until some server next runs."""
    service.dispatcher.stop()
    with service.database.read() as session:
        due = session.scalars(select(JobRow.pk).where(JobRow.kind.in_(("tidy", "purge")))).all()
    for job_pk in due:
        execute(service.database, service.settings, job_pk)
