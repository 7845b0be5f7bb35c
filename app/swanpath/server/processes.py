"""Serves one port from several processes. Their parent answers no request: it starts the jobs,
and replaces a process that has ended."""

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy.orm import Session
from uvicorn.supervisors import Multiprocess

from swanpath.jobs.registry import JOB_WAITS
from swanpath.runtime import logs
from swanpath.runtime.process import collect_less_often, scratch_folder
from swanpath.runtime.settings import Settings
from swanpath.server.serving import config_of

# A process that loads PyTorch on a busy machine is slow to say that it lives.
_PATIENCE_SECONDS = 60


def serve_from(
    processes: int, listener: socket.socket, settings: Settings, announce: Callable[[], None]
) -> None:
    """`announce` is called once the database is up to date."""
    from swanpath.services.service import Service

    service = Service(settings)
    # A child that has queued a job rings, or the job would wait for the next sweep.
    ear, bell = socket.socketpair()
    threading.Thread(target=_listen, args=(ear, service.dispatcher.wake), daemon=True).start()
    config = config_of(
        partial(_app_of_a_child, settings, bell),
        settings.log_level,
        factory=True,
        workers=processes,
        timeout_worker_healthcheck=_PATIENCE_SECONDS,
    )
    with scratch_folder() as folder:
        # They count requests in files there, so that whichever is scraped gives the sum.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
        supervisor = Multiprocess(config, [listener])
        service.dispatcher.add_standby()
        service.start()
        announce()
        try:
            supervisor.run()
        finally:
            service.stop()


def _listen(ear: socket.socket, wake: Callable[[], None]) -> None:
    while ear.recv(1024):
        wake()


def _ring(bell: socket.socket, session: Session) -> None:
    if session.info.get(JOB_WAITS):
        with suppress(OSError):  # The parent is frozen or gone, and the job is stored all the same.
            bell.send(b".")


def _app_of_a_child(settings: Settings, bell: socket.socket) -> Any:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logs.configure(settings.log_level)
    collect_less_often()
    from swanpath.server.app import create_app
    from swanpath.services.service import Service

    service = Service(settings)
    bell.setblocking(False)
    service.database.after_commit.append(partial(_ring, bell))
    app = create_app(service, starts_jobs=False)
    collect_less_often()
    return app


def _end_with_parent() -> None:
    """One that was killed stops no one, and its orphans would keep the port."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
