"""Real PgBouncer, real Redis with TLS, and a limit on the CPU."""

import os
from contextlib import closing

import psycopg
import pytest
from fastapi.testclient import TestClient

from swanpath.domain.errors import BadSetup
from swanpath.jobs import leases, queue
from swanpath.jobs.broker import Broker
from swanpath.runtime.settings import Settings, load_settings
from swanpath.server.app import create_app
from swanpath.services.service import Service
from swanpath.storage.database import Database
from tests.support.api import answering_reports, ok, send, train
from tests.support.data import market, timed
from tests.support.files import LOG, credit, imported, start_import
from tests.support.installation import wait_for_import
from tests.support.processes import Certificate, PgBouncer, Redis, Worker, wait_until


def test_postgres_behind_pgbouncer(postgres_url):
    with (
        PgBouncer(postgres_url) as pooler,
        answering_reports(Service(Settings(database_url=pooler.url))) as service,
    ):
        # The pool opens a session for each, and from then on hands them out in turn.
        for one in [psycopg.connect(pooler.url).execute("SELECT 1").connection for _ in range(3)]:
            one.commit()
            one.close()
        client = TestClient(create_app(service))
        imported(client, LOG, dataset="log")
        assert credit(client, dataset="log") == {"Vidéo": 0.5, "NA": 0.5, "Search": 0}
        send(client, market(400))
        model = train(client, kind="logistic", members=2)
        answer = ok(client.post("/attribute", json={"journeys": [timed("strong")]}))
        assert answer["model_id"] == model["id"]
        # The driver would prepare a statement at its sixth use with no rollback between, as in a
        # job's heartbeat.
        start_import(client, LOG)
        claim = queue.claim(service.database, queue.waiting(service.database, 1)[0], 60)
        assert all(leases.renew(service.database, claim, 60) for _ in range(50))
        with psycopg.connect(pooler.url, autocommit=True, prepare_threshold=None) as other:
            left = "SELECT name FROM pg_prepared_statements UNION SELECT name FROM pg_settings "
            for _ in range(8):
                assert other.execute(left + "WHERE source = 'session'").fetchall() == []


def test_a_direct_connection_is_probed_from_both_ends(postgres_url):
    with closing(Database(Settings(database_url=postgres_url))) as database:
        assert database.glance("SELECT current_setting(?)", "tcp_keepalives_idle") == "15"


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    certificate = Certificate(folder / "certificate", "IP:127.0.0.1")
    with Redis(folder, certificate) as redis:
        redis.authority = certificate.authority
        yield redis


def reaches(url, authority=None):
    settings = Settings(broker_url=url, broker_ca_file=authority)
    with closing(Database(settings)) as database, closing(Broker(database, settings)) as broker:
        return broker.is_reachable()


@pytest.mark.parametrize("query", ["", "?ssl_check_hostname=true", "?ssl_cert_reqs=required"])
def test_redis_needs_a_known_authority(secure, query, caplog):
    assert reaches(secure.url + query, secure.authority)
    assert "certificate" not in caplog.text
    assert not reaches(secure.url + query)
    assert "certificate was refused (unable to get local issuer" in caplog.text
    assert "SWANPATH_BROKER_CA_FILE" in caplog.text


def test_redis_needs_its_own_name(tmp_path, caplog):
    certificate = Certificate(tmp_path / "certificate", "DNS:other.invalid")
    with Redis(tmp_path, certificate) as redis:
        assert not reaches(redis.url, certificate.authority)
        assert "mismatch" in caplog.text
        assert not reaches(f"{redis.url};{redis.url}")
        assert reaches(f"{redis.url}?ssl_cert_reqs=none")


def test_a_worker_says_why_it_refuses_redis_and_works_once_it_trusts_it(secure, tmp_path):
    log, settings = tmp_path / "log", {"home": tmp_path, "broker_url": secure.url}
    with log.open("ab") as file:
        with Worker(file, **settings):
            wait_until(lambda: "certificate was refused" in log.read_text(), "it has refused")
        settings["broker_ca_file"] = secure.authority
        service = Service(Settings(**settings))
        with closing(service.database), Worker(file, **settings):
            client = TestClient(create_app(service))
            import_id = start_import(client, LOG)
            service.dispatcher.broker.dispatch()
            assert wait_for_import(client, import_id)["status"] == "ready"


def test_unusable_tls_settings_are_refused(tmp_path):
    (tmp_path / "text").write_text("no certificate")
    for settings, words in (
        ({"broker_ca_file": tmp_path / "absent"}, "SWANPATH_BROKER_CA_FILE: Path does not"),
        ({"broker_ca_file": tmp_path / "text"}, "SWANPATH_BROKER_CA_FILE: .* PEM"),
        ({"broker_url": "rediss://127.0.0.1/0?ssl_cert_reqs=REQUIRED"}, "must be required"),
    ):
        with pytest.raises(BadSetup, match=words):
            load_settings(**settings)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_the_default_of_workers_is_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.delenv("SWANPATH_WORKERS")
    allowed = os.sched_getaffinity(0)
    assert 1 <= Settings().workers <= min(len(allowed), 8)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert Settings().workers == 1
    finally:
        os.sched_setaffinity(0, allowed)
