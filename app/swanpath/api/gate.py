"""What a request must pass before its body is used: its key, its origin and its size."""

import hmac
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from swanpath.api.problems import body_limit, problem
from swanpath.web import origins

DOCS_ASSETS = "/docs-assets"
PAGES = "/ui"
OPEN_PATHS = ("/", "/health", "/ready", "/docs", "/openapi.json")


class Gate:
    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self._app = app
        self._keys = [key.encode() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        limited = RequestBodyLimitMiddleware(self._app, max_body_size=_limit(scope["path"])[0])
        return await (self._refusal(scope) or limited)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = Headers(scope=scope), scope["path"]
        # The pages ask for a key themselves, since a browser sends no Authorization header.
        is_page = path == PAGES or path.startswith(f"{PAGES}/")
        is_open = is_page or path in OPEN_PATHS or path.startswith(f"{DOCS_ASSETS}/")
        if self._keys and not is_open and not self._has_key(headers):
            detail = "Send one of the server's SWANPATH_API_KEYS as 'Authorization: Bearer KEY'."
            return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})
        # With no keys, any site that the user visits could post a file to this machine.
        if not self._keys and not is_page and origins.is_foreign_write(scope):
            return problem(403, f"{origins.REFUSAL} To allow it, set SWANPATH_API_KEYS.")
        # The framework's own limit catches bodies of unstated size, but answers this in plain text.
        most, too_large = _limit(path)
        if int(headers.get("content-length", 0)) > most:
            return problem(413, too_large)
        return None

    def _has_key(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = [hmac.compare_digest(given.strip().encode("latin-1"), k) for k in self._keys]
        return scheme.lower() == "bearer" and any(matches)


def _limit(path: str) -> tuple[int, str]:
    """The pages take files at the same paths as the API does."""
    return body_limit(path.removeprefix(PAGES))
