"""What a request must pass before its body is used: its key, its origin and its size."""

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from swanpath.api import permissions
from swanpath.api.problems import body_limit, problem
from swanpath.domain.keys import lacking
from swanpath.services.keyring import Keyring
from swanpath.web import origins

PAGES = "/ui"

_SEND_A_KEY = (
    "Send a key as 'Authorization: Bearer KEY'. "
    "The server takes its SWANPATH_API_KEYS, and those of `swanpath keys create`."
)
_SET_KEYS = "To allow it, set SWANPATH_API_KEYS or run `swanpath keys create`."


class Gate:
    def __init__(self, app: ASGIApp, keyring: Keyring) -> None:
        self._app, self._keyring = app, keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # The pages take files at the same paths as the API does.
        most, too_large = body_limit(scope["path"].removeprefix(PAGES))
        headers = Headers(scope=scope)
        refusal = await self._refusal(scope, headers)
        # The framework's own limit catches bodies of unstated size, but answers this in plain text.
        if refusal is None and int(headers.get("content-length", 0)) > most:
            refusal = problem(413, too_large)
        limited = RequestBodyLimitMiddleware(self._app, max_body_size=most)
        return await (refusal or limited)(scope, receive, send)

    async def _refusal(self, scope: Scope, headers: Headers) -> Response | None:
        keyring, path = self._keyring, scope["path"]
        # Any site can point its own name at 127.0.0.1, and its pages could then read the answers.
        if not keyring.required and origins.is_foreign_host(scope):
            await keyring.refresh()
            if not keyring.required:
                detail = "A server with no keys answers only when the Host header is localhost."
                return problem(403, f"{detail} {_SET_KEYS}")
        # The pages ask for a key themselves, since a browser sends no Authorization header.
        if path == PAGES or path.startswith(f"{PAGES}/") or permissions.is_open(path):
            return None
        secret = bearer(headers)
        if keyring.is_fixed(keyring.find(secret)):
            return None
        await keyring.refresh()
        if not keyring.required:
            # Any site that the user visits could post a file to this machine.
            is_foreign = origins.is_foreign_write(scope)
            return problem(403, f"{origins.REFUSAL} {_SET_KEYS}") if is_foreign else None
        if (key := keyring.find(secret)) is None:
            return problem(401, _SEND_A_KEY, headers={"WWW-Authenticate": "Bearer"})
        scopes = permissions.scopes_for(scope["method"], path)
        return None if key.allows(scopes) else problem(403, lacking(scopes))


def bearer(headers: Headers) -> str:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    # Headers are decoded as Latin-1, and keys in the settings as UTF-8.
    secret = given.encode("latin-1").strip().decode(errors="surrogateescape")
    return secret if scheme.lower() == "bearer" else ""
