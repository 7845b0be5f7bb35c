"""Gives each request an id, a line in the log and a measure of its latency."""

import logging
import re
import secrets
import time
from http import HTTPMethod

from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from swanpath.api.metrics import Metrics
from swanpath.domain import logs

log = logging.getLogger(__name__)

_HEADER = b"x-request-id"
# The forms that proxies make. Any other text could be something that must not be logged.
_PROXY_ID = re.compile(rb"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_METHODS = frozenset(method.value for method in HTTPMethod)
_POLLED = ("/health", "/ready", "/metrics")


class Observer:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, request_id = time.perf_counter(), 500, _request_id(scope)
        # Not reset: the task ends with the request, after the server has logged any exception.
        logs.context.set({"request_id": request_id.decode()})

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (_HEADER, request_id)]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = _template(scope)
        self._metrics.latency.labels(method, route, status).observe(seconds)
        if status != 200 or route not in _POLLED:
            said = logs.fields(method=method, route=route, status=status, seconds=round(seconds, 4))
            log.info("Request", extra=said)


def _request_id(scope: Scope) -> bytes:
    given: bytes = next((value for name, value in scope["headers"] if name == _HEADER), b"")
    return given if _PROXY_ID.fullmatch(given) else secrets.token_hex(16).encode()


def _template(scope: Scope) -> str:
    """Never the path, which may hold an id. `root_path` is where the pages or files are mounted."""
    route = scope.get("route")
    within = route.path_format if isinstance(route, Route) else ""
    return f"{scope.get('root_path', '')}{within}" or "none"
