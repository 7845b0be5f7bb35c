"""A server on a temporary database, which leaves the user's own data and settings alone."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from swanpath.cli.own_server import in_background
from swanpath.domain.errors import BadSetup
from swanpath.runtime.settings import Settings
from swanpath.server.serving import build_server, listen

_USUAL_PORT = 8000


@contextmanager
def scratch_server(port: int | None) -> Iterator[str]:
    """Yields its URL. With no port it takes the usual one, or else any that is free."""
    with tempfile.TemporaryDirectory(prefix="swanpath-") as home:
        settings = Settings(home=Path(home), database_url=None, broker_url=None, api_keys=[])
        listener = _listen(port, settings)
        with in_background(build_server(settings, log_level="warning"), listener) as url:
            yield url


def _listen(port: int | None, settings: Settings) -> socket.socket:
    try:
        return listen("127.0.0.1", _USUAL_PORT if port is None else port, settings)
    except BadSetup:
        if port is not None:
            raise
        return listen("127.0.0.1", 0, settings)
