"""What a request must pass before any of its body is read: the API key, and its stated size."""

import hmac
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from swanpath.api.problems import TOO_LARGE, problem
from swanpath.domain import limits

DOCS_ASSETS = "/docs-assets"
OPEN_PATHS = ("/", "/health", "/ready", "/docs", "/openapi.json")


class Gate:
    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self._app = app
        self._keys = [key.encode() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = Headers(scope=scope), scope["path"]
        is_open = path in OPEN_PATHS or path.startswith(f"{DOCS_ASSETS}/")
        if self._keys and not is_open and not self._has_key(headers):
            detail = "Send one of the server's SWANPATH_API_KEYS as 'Authorization: Bearer KEY'."
            return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})
        # The framework's own limit catches bodies of unstated size, but answers this in plain text.
        if int(headers.get("content-length", 0)) > limits.BODY_BYTES:
            return problem(413, TOO_LARGE)
        return None

    def _has_key(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = [hmac.compare_digest(given.strip().encode("latin-1"), k) for k in self._keys]
        return scheme.lower() == "bearer" and any(matches)
