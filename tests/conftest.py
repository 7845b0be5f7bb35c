import gc
import os
import pickle
import shutil
import uuid

import polars as pl
import psycopg
import pytest
from anyio.from_thread import start_blocking_portal
from fastapi.testclient import TestClient
from filelock import FileLock
from hypothesis import settings as hypothesis_settings

from swanpath.model.ensemble import prepare_device
from swanpath.runtime.process import collect_less_often
from swanpath.runtime.settings import SINGLE_THREADED, Settings
from swanpath.server.app import create_app
from swanpath.services.service import Service

pytest.register_assert_rewrite("tests.support")

from tests.support.api import answering_reports  # noqa: E402
from tests.support.data import market, trained  # noqa: E402
from tests.support.processes import Redis, postgres_server  # noqa: E402

hypothesis_settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("repeatable")


def pytest_sessionfinish():
    # Pytest and the interpreter would each walk all that the run has left, several times.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def isolated_settings(tmp_path_factory):
    """No test may reach the database or the broker of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.upper().startswith("SWANPATH_")]:
            patch.delenv(name)
        # This process has its one thread by now. Those that it starts get as many as a user's.
        assert pl.thread_pool_size() == 1
        for name in (*SINGLE_THREADED, "POLARS_MAX_THREADS"):
            patch.delenv(name)
        patch.setenv("SWANPATH_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("SWANPATH_DEVICE", "cpu")
        patch.setenv("SWANPATH_WORKERS", "1")
        prepare_device("cpu")
        collect_less_often()
        yield


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as url:
        yield url


@pytest.fixture
def postgres_url(postgres):
    """A user with an empty schema."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres + "postgres", autocommit=True) as connection:
        connection.execute(f"CREATE USER {name} SUPERUSER; CREATE SCHEMA AUTHORIZATION {name}")
    return postgres.replace("swanpath@", f"{name}@") + "postgres"


@pytest.fixture
def redis_server(tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def migrated_postgres(postgres):
    with psycopg.connect(postgres + "postgres", autocommit=True) as connection:
        connection.execute("CREATE DATABASE migrated")
    Service(Settings(database_url=postgres + "migrated")).database.close()
    return postgres


@pytest.fixture
def migrated_postgres_url(migrated_postgres):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(migrated_postgres + "postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE migrated")
        yield migrated_postgres + name
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory):
    home = tmp_path_factory.mktemp("migrated")
    Service(Settings(home=home)).database.close()
    return home / "swanpath.db"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """Empty, but for a `service` it is a copy of a migrated one, which is three times as quick."""
    is_copied = "service" in request.fixturenames
    if request.param == "postgres":
        return request.getfixturevalue("migrated_postgres_url" if is_copied else "postgres_url")
    if is_copied:
        shutil.copy(request.getfixturevalue("migrated_file"), tmp_path / "swanpath.db")
    return f"sqlite:///{tmp_path}/swanpath.db"


@pytest.fixture
def service(database_url):
    """Its dispatcher is not started: jobs wait until the test runs them."""
    service = Service(Settings(database_url=database_url))
    yield service
    service.database.close()


@pytest.fixture
def client(service):
    client = TestClient(create_app(service))
    # One event loop, as in a server. Otherwise each request starts a loop and its threads.
    with answering_reports(service), start_blocking_portal() as client.portal:
        yield client


@pytest.fixture(scope="session")
def tuned_model(tmp_path_factory, worker_id):
    """Trained by the first of a run's test processes that needs it."""
    folder = tmp_path_factory.getbasetemp()
    file = (folder if worker_id == "master" else folder.parent) / "tuned-model"
    with FileLock(f"{file}.lock"):
        if not file.exists():
            file.write_bytes(pickle.dumps(trained(market(20_000), members=8)))
    return pickle.loads(file.read_bytes())
