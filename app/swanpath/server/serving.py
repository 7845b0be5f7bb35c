"""Binds the address and builds the server."""

import ipaddress
import socket

import uvicorn

from swanpath.domain.errors import BadSetup
from swanpath.runtime.process import collect_less_often
from swanpath.runtime.settings import Settings
from swanpath.services import keys

_SHUTDOWN_SECONDS = 10


def listen(host: str, port: int, settings: Settings) -> socket.socket:
    """The name is resolved once, so that the address which is checked is the one that is bound."""
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, kind, protocol, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)
        if not ipaddress.ip_address(address[0]).is_loopback and not keys.any_in_force(settings):
            raise BadSetup(
                f"Other machines could reach {address[0]}, so serving there needs keys. "
                "Set SWANPATH_API_KEYS to one or more long secrets, separated by commas, "
                "or run `swanpath keys create`."
            )
        bound = socket.create_server(address, family=family)
    except OSError as error:
        raise BadSetup(f"Cannot listen on {host}:{port}: {error.strerror}") from error
    # asyncio turns off Nagle's delay only on sockets that are marked as TCP.
    return socket.socket(family, kind, protocol, bound.detach())


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def build_server(settings: Settings, log_level: str) -> uvicorn.Server:
    """Migrates the database."""
    # These load PyTorch, which a refusal by `listen` should not have to wait for.
    from swanpath.server.app import create_app
    from swanpath.services.service import Service

    config = uvicorn.Config(
        create_app(Service(settings)),
        log_level=log_level,
        log_config=None,
        # Its lines would hold paths, and so ids of journeys. The observer writes ours.
        access_log=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    collect_less_often()
    return uvicorn.Server(config)
