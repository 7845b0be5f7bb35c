import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from sqlalchemy import text

from swanpath.domain.errors import BadSetup
from swanpath.domain.settings import Settings
from swanpath.storage.database import Database
from swanpath.storage.migrate import alembic_config, migrate


def test_the_migrations_build_the_tables_that_the_code_declares(service):
    with service.database.engine.begin() as connection:
        command.check(alembic_config(connection))


def test_foreign_keys_are_enforced_after_migrating(service):
    orphan = text("INSERT INTO features (dataset_pk, name, kind) VALUES (99, 'x', 'number')")
    with pytest.raises(Exception, match=r"(?i)foreign key"), service.database.write() as session:
        session.execute(orphan)


def test_a_database_from_a_newer_version_is_refused(service):
    with service.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = 'future'"))
    with pytest.raises(BadSetup, match="newer Swanpath"):
        migrate(service.database)


def test_servers_may_start_together(database_url):
    databases = [Database(Settings(database_url=database_url)) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(migrate, databases))
    with databases[0].read() as session:
        assert len(session.execute(text("SELECT * FROM alembic_version")).all()) == 1
    for database in databases:
        database.close()


def test_many_connections_may_open_a_new_file_together(tmp_path):
    def journal_mode(database):
        together.wait()
        with database.read() as session:
            return session.scalar(text("PRAGMA journal_mode"))

    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        for attempt in range(100):
            database = Database(Settings(home=tmp_path / str(attempt)))
            assert list(pool.map(journal_mode, [database] * 4)) == ["wal"] * 4
            database.close()
