"""The cookie that stands for a key. It is signed by that key, so every server can check it, it
does not reveal the key, and it ends when the key is withdrawn."""

import hmac
import time
from collections.abc import Sequence

COOKIE = "swanpath_session"
SECONDS = 12 * 3600


def issue(key: str, now: float) -> str:
    return _signed(key, str(int(now + SECONDS)))


def is_valid(token: str, keys: Sequence[str]) -> bool:
    ends = token.partition(".")[0]
    return is_among(token, [_signed(key, ends) for key in keys]) and time.time() < int(ends)


def _signed(key: str, ends: str) -> str:
    return f"{ends}.{hmac.new(key.encode(), f'session {ends}'.encode(), 'sha256').hexdigest()}"


def is_among(given: str, secrets: Sequence[str]) -> bool:
    matches = [hmac.compare_digest(given.encode(), secret.encode()) for secret in secrets]
    return any(matches)
