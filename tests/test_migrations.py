import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from sqlalchemy import text

from swanpath.domain.errors import BadSetup
from swanpath.domain.journey import Journey, Touch
from swanpath.runtime.settings import Settings
from swanpath.storage import journeys, upgrading
from swanpath.storage.database import Database
from swanpath.storage.migrate import alembic_config, migrate


def test_the_migrations_build_the_tables_that_the_code_declares(service):
    with service.database.engine.begin() as connection:
        command.check(alembic_config(connection))


def test_journeys_of_the_first_schema_outlast_the_migrations(database_url):
    database = Database(Settings(database_url=database_url))
    with database.engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0001")
        for values in [
            "datasets VALUES (1, 'default', 30, 'UTC', 1, 0, NULL, false, 0)",
            "sources VALUES (1, 1, 'posted', true)",
            "journeys VALUES (1, 1, 1, 'j', NULL, true, NULL, NULL, 5, 2, 1, :body)",
        ]:
            body = '{"touches":[{"channel":"A"}],"context":{}}'
            connection.execute(text(f"INSERT INTO {values}"), {"body": body})
    migrate(database)
    upgrading.run_now(database)
    with database.read() as session:
        expected = Journey([Touch("A")], "j", converted=True, value=5, count=2)
        assert list(journeys.stream(session, 1)) == [expected]
    database.close()


def test_the_keys_of_ended_jobs_are_not_used_again_after_a_migration(tmp_path):
    database = Database(Settings(home=tmp_path))
    add = text(
        "INSERT INTO jobs (dataset_pk, kind, arguments, attempt, failures, created_at) "
        "VALUES (1, 'tidy', '{}', 0, 0, 0) RETURNING pk"
    )
    with database.engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0001")
        connection.execute(
            text("INSERT INTO datasets VALUES (1, 'd', 30, 'UTC', 1, 0, NULL, 0, 0)")
        )
        command.upgrade(alembic_config(connection), "0015")
        ended = connection.scalar(add)
        connection.execute(text("DELETE FROM jobs"))
    migrate(database)
    with database.write() as session:
        assert session.scalar(add) > ended
    database.close()


def test_stitched_journeys_of_a_release_gain_their_orders_ids(database_url):
    database = Database(Settings(database_url=database_url))
    sales = [
        ("a", "u", 5, "'1'"),
        ("b", "u", 5, "NULL"),
        ("c", "u", 5, "'3'"),
        ("d", "v", 5, "'4'"),
    ]
    rows = [
        "datasets (pk, name, lookback_days, timezone, revision, last_model_version, pinned, "
        "created_at) VALUES (1, 'default', 30, 'UTC', 1, 0, false, 0)",
        "sources (pk, dataset_pk, kind, published) VALUES (1, 1, 'posted', true), "
        "(2, 1, 'stitched', true)",
    ]
    for name, user, time, order_id in sales:
        rows += [
            "events (dataset_pk, source_pk, id, user_id, type, time, order_id, body) "
            f"VALUES (1, 1, '{name}', '{user}', 'conversion', {time}, {order_id}, '{{}}')",
            "journeys (dataset_pk, source_pk, id, user_id, converted, converted_at, count, "
            f"eligible_touches, body, lookback) VALUES (1, 2, '{name}', '{user}', true, {time}, "
            "1, 0, :body, 9)",
        ]
    with database.engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0004")
        for values in rows:
            connection.execute(
                text(f"INSERT INTO {values}"), {"body": '{"touches":[],"context":{}}'}
            )
    migrate(database)
    upgrading.run_now(database)
    with database.read() as session:
        assert [one.order_id for one in journeys.stream(session, 1)] == ["1", None, "3", "4"]
    database.close()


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
