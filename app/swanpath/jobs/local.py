"""Runs jobs in child processes when there is no broker."""

import logging
import os
import subprocess
import sys

from swanpath.jobs import queue
from swanpath.runtime.process import remove_abandoned
from swanpath.runtime.settings import SINGLE_THREADED, Settings
from swanpath.storage.database import Database

log = logging.getLogger(__name__)


class LocalRunner:
    """Children start when jobs wait, and leave by themselves once they have been idle."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._children: list[subprocess.Popen[bytes]] = []

    def dispatch(self) -> None:
        for child in [child for child in self._children if child.poll() is not None]:
            reason = f"its process ended with code {child.returncode}, perhaps for lack of memory"
            self._forget(child, reason)
            if child.returncode:
                log.warning("Process %d ended with code %d", child.pid, child.returncode)
        # All of them at once: the others load PyTorch while the first freezes the data.
        if len(self._children) < self._settings.workers and queue.waiting(self._database, 1):
            for _ in range(self._settings.workers - len(self._children)):
                self._children.append(self._start_child())

    def close(self) -> None:
        for child in self._children:
            child.kill()
            child.wait()
        for child in list(self._children):
            self._forget(child, reason=None)

    def _start_child(self) -> subprocess.Popen[bytes]:
        child = subprocess.Popen(
            # -P keeps files in the current folder from shadowing installed packages.
            [sys.executable, "-P", "-m", "swanpath.jobs.child", str(log.getEffectiveLevel())],
            stdin=subprocess.PIPE,
            env=os.environ | SINGLE_THREADED,
            # Ctrl-C is for the server, which then stops its children in order.
            start_new_session=True,
        )
        assert child.stdin is not None
        child.stdin.write(self._settings.model_dump_json(exclude={"api_keys"}).encode() + b"\n")
        child.stdin.flush()
        return child

    def _forget(self, child: subprocess.Popen[bytes], reason: str | None) -> None:
        queue.take_back_from(self._database, queue.worker_name(child.pid), reason)
        assert child.stdin is not None
        child.stdin.close()
        self._children.remove(child)
        remove_abandoned()
