"""Whether another site made a user's browser send a request."""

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
