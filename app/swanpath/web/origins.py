"""Whether another site made a user's browser send a request."""

import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import Scope

REFUSAL = "This was sent by a page of another site, so nothing was changed."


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
