"""The keys that a server accepts, held in memory so that checking one costs no query."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from swanpath.domain import keys
from swanpath.domain.keys import Key, Scope
from swanpath.storage.database import Database
from swanpath.storage.tables import KeyRow

log = logging.getLogger(__name__)


class Keyring:
    def __init__(self, database: Database, from_settings: Sequence[str]) -> None:
        self._database = database
        self._fixed = [Key.of(secret, [Scope.ADMIN]) for secret in from_settings]
        self._reading = threading.Lock()
        self._read_at = 0.0
        self.required = bool(self._fixed)
        self._read()

    def find(self, secret: str) -> Key | None:
        return self._by_digest.get(keys.digest(secret))

    def find_by_proof(self, proof: str) -> Key | None:
        return self._by_proof.get(keys.digest(proof))

    def is_fixed(self, key: Key | None) -> bool:
        """Such a key cannot be revoked while the server runs."""
        return key in self._fixed

    async def refresh(self) -> None:
        oldest = time.monotonic() - keys.REFRESH_SECONDS
        if self._read_at < oldest:
            await asyncio.to_thread(self._read_if_before, oldest)

    def _read_if_before(self, oldest: float) -> None:
        with self._reading:
            if self._read_at >= oldest:
                return
            try:
                self._read()
            except SQLAlchemyError as error:
                log.warning("The keys cannot be read, so the last list holds: %s", error)
                # Or each waiting request would sit through a timeout of its own.
                self._read_at = time.monotonic()

    def _read(self) -> None:
        began = time.monotonic()
        with self._database.read() as session:
            rows = session.scalars(select(KeyRow)).all()
        in_force = self._fixed + [
            Key(row.digest, row.proof_digest, frozenset(map(Scope, row.scopes)))
            for row in rows
            if row.revoked_at is None
        ]
        self._by_digest = {key.digest: key for key in in_force}
        self._by_proof = {key.proof_digest: key for key in in_force}
        # Revoked keys count, so that revoking the last one shuts a server and never opens it.
        self.required |= bool(rows)
        self._read_at = began
