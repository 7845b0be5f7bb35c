"""Brings a database to the current schema."""

from functools import cache

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

from swanpath.domain.errors import BadSetup
from swanpath.storage.database import Database

_ADVISORY_LOCK = 0x5357414E


def migrate(database: Database) -> None:
    """One transaction under a lock, so that servers may start together and a crash is harmless."""
    try:
        with database.engine.connect() as connection:
            if database.is_sqlite:
                _migrate_sqlite(connection)
            else:
                with connection.begin():
                    connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
                    _upgrade(connection)
    except DBAPIError as error:
        raise BadSetup(
            f"Cannot open the database {database.engine.url}: {error.orig}\n"
            "Check SWANPATH_DATABASE_URL, or SWANPATH_HOME if that is unset."
        ) from error


def is_current(database: Database) -> bool:
    """Whether it needs no migration. A newer database is refused."""
    with database.engine.connect() as connection:
        return _is_at_head(connection)


def alembic_config(connection: Connection | None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "swanpath_migrations:")
    return config


def _migrate_sqlite(connection: Connection) -> None:
    # Rebuilding a table with foreign keys on would delete its children. The pragma has no effect
    # inside a transaction, and the connection is dropped afterwards rather than reused.
    connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
    try:
        with connection.execution_options(writes=True).begin():
            changed = _upgrade(connection)
            if changed and connection.exec_driver_sql("PRAGMA foreign_key_check").first():
                raise BadSetup("The upgrade would break a foreign key, so it was not applied.")
    finally:
        connection.invalidate()


def _upgrade(connection: Connection) -> bool:
    if _is_at_head(connection):
        return False
    command.upgrade(alembic_config(connection), "head")
    return True


def _is_at_head(connection: Connection) -> bool:
    known = _revisions()
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise BadSetup(
            f"The database has schema {current!r}, which this version does not know. It belongs "
            "to a newer Swanpath or to another program: upgrade, or use another database."
        )
    return current == known[0]


@cache
def _revisions() -> list[str]:
    """The newest first."""
    scripts = ScriptDirectory.from_config(alembic_config(None))
    return [script.revision for script in scripts.walk_revisions()]
