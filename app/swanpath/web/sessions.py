"""The cookie that stands for a key. Every server can check it, and it ends with its key.

It holds a proof that only the key gives, so a copy of the database cannot make one. It is signed
with the key's digest, so a browser cannot prolong it.
"""

import hmac
import time

from swanpath.domain.keys import Key, digest, proof_of
from swanpath.services.keyring import Keyring

COOKIE = "swanpath_session"
SECONDS = 12 * 3600


def issue(secret: str, now: float) -> str:
    return _signed(digest(secret), str(int(now + SECONDS)), proof_of(secret))


def key_of(token: str, keyring: Keyring) -> Key | None:
    ends, _, rest = token.partition(".")
    proof = rest.partition(".")[0]
    key = keyring.find_by_proof(proof)
    if key and hmac.compare_digest(token.encode(), _signed(key.digest, ends, proof).encode()):
        return key if time.time() < int(ends) else None
    return None


def _signed(key_digest: str, ends: str, proof: str) -> str:
    signature = hmac.new(key_digest.encode(), f"session {ends}".encode(), "sha256").hexdigest()
    return f"{ends}.{proof}.{signature}"
