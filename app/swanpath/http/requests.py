"""What the routes and the pages both ask of a request: its service, key, origin and size."""

import ipaddress
import re
from typing import Annotated

from fastapi import Depends, Request
from starlette.datastructures import Headers
from starlette.types import Scope

from swanpath.domain import limits
from swanpath.services.service import Service

FOREIGN_WRITE = "This was sent by a page of another site, so nothing was changed."


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]


def bearer(headers: Headers) -> str:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    # Headers are decoded as Latin-1, and keys in the settings as UTF-8.
    secret = given.encode("latin-1").strip().decode(errors="surrogateescape")
    return secret if scheme.lower() == "bearer" else ""


def is_foreign_write(scope: Scope) -> bool:
    """Browsers send Sec-Fetch-Site only over HTTPS and to loopback, but Origin with every write.
    What sends neither is no browser."""
    if scope["method"] in ("GET", "HEAD"):
        return False
    headers = Headers(scope=scope)
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    if (origin := headers.get("origin")) is None:
        return False
    return origin.partition("://")[2] not in (headers.get("host"), headers.get("x-forwarded-host"))


def is_foreign_host(scope: Scope) -> bool:
    """Whether the request calls the server by a name that someone else could control."""
    if (host := Headers(scope=scope).get("host")) is None:
        return False
    name = re.sub(r":\d*$", "", host).strip("[]").removesuffix(".").lower()
    own_address = (scope.get("server") or [None])[0]
    if name in (own_address, "localhost") or name.endswith(".localhost"):
        return False
    try:
        return not ipaddress.ip_address(name).is_loopback
    except ValueError:
        return True


def body_limit(path: str) -> tuple[int, str]:
    """The most bytes, and what to say of more."""
    if path in ("/imports", "/imports/preview"):
        return limits.FILE_BYTES, limits.FILE_TOO_LARGE
    remedy = "Send smaller batches, or a file with POST /imports."
    return limits.BODY_BYTES, f"A body can have {limits.BODY_BYTES // 2**20} MiB. {remedy}"
