"""Brings a database to the current schema."""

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


def alembic_config(connection: Connection) -> Config:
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
    config = alembic_config(connection)
    scripts = ScriptDirectory.from_config(config)
    current = MigrationContext.configure(connection).get_current_revision()
    if current == scripts.get_current_head():
        return False
    if current is not None and current not in {s.revision for s in scripts.walk_revisions()}:
        raise BadSetup(
            f"The database has schema {current!r}, which this version does not know. It belongs "
            "to a newer Swanpath or to another program: upgrade, or use another database."
        )
    command.upgrade(config, "head")
    return True
