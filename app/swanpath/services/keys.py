"""Making, listing and revoking stored keys. Nothing here loads PyTorch."""

import secrets
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.domain.errors import NotFound
from swanpath.domain.keys import Key, Scope
from swanpath.domain.settings import Settings
from swanpath.ingest.values import TimeOut
from swanpath.storage.database import Database, Now
from swanpath.storage.migrate import migrate
from swanpath.storage.tables import KeyRow


class KeyInfo(BaseModel, from_attributes=True):
    id: str
    name: str
    scopes: list[Scope]
    created_at: TimeOut
    revoked_at: TimeOut | None


@contextmanager
def opened(settings: Settings) -> Iterator[Database]:
    with closing(Database(settings)) as database:
        migrate(database)
        yield database


def create(database: Database, name: str, scopes: Collection[Scope]) -> tuple[KeyInfo, str]:
    """With the key itself, which cannot be had again."""
    tag = secrets.token_hex(4)
    # The tag tells whoever finds a key which one to revoke.
    secret = f"swanpath_{tag}_{secrets.token_hex(32)}"
    key = Key.of(secret, scopes)
    with database.write() as session:
        row = KeyRow(
            id=f"k-{tag}",
            name=name,
            scopes=[scope for scope in Scope if scope in scopes],
            digest=key.digest,
            proof_digest=key.proof_digest,
        )
        session.add(row)
        session.flush()
        return KeyInfo.model_validate(row), secret


def listed(database: Database) -> list[KeyInfo]:
    with database.read() as session:
        rows = session.scalars(select(KeyRow).order_by(KeyRow.created_at, KeyRow.id))
        return [KeyInfo.model_validate(row) for row in rows]


def get(database: Database, key_id: str) -> KeyInfo:
    with database.read() as session:
        return KeyInfo.model_validate(_row(session, key_id))


def revoke(database: Database, key_id: str) -> KeyInfo:
    with database.write() as session:
        row = _row(session, key_id)
        row.revoked_at = row.revoked_at or session.scalar(select(Now()))
        return KeyInfo.model_validate(row)


def any_stored(database: Database) -> bool:
    return any(key.revoked_at is None for key in listed(database))


def any_in_force(settings: Settings) -> bool:
    if settings.api_keys:
        return True
    with opened(settings) as database:
        return any_stored(database)


def _row(session: Session, key_id: str) -> KeyRow:
    if (row := session.get(KeyRow, key_id)) is None:
        # What was typed is not repeated, since it may be the key itself.
        raise NotFound("There is no key with that id. `swanpath keys list` shows the ids.")
    return row
