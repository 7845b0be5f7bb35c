"""Logs, request ids and metrics. tests/faults shows them on real processes."""

import json
import logging
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from swanpath.jobs import queue
from swanpath.runtime.settings import Settings
from swanpath.server.app import create_app
from swanpath.services.service import Service
from tests.support.api import ok, send, sqlite_only, start_training
from tests.support.data import market
from tests.support.installation import metric

LATENCY = "swanpath_request_duration_seconds_count"
AGE = "swanpath_oldest_job_age_seconds"

EVERY_WAY_TO_FAIL = """
import asyncio, logging, threading, warnings
from swanpath.runtime import logs

def fail():
    try:
        {}["hush"]
    except KeyError as error:
        raise OSError(28, "hush") from error

async def forget_a_task():
    async def task():
        fail()
    asyncio.create_task(task())
    await asyncio.sleep(0)

class Dying:
    def __del__(self):
        fail()

logs.configure("info")
try:
    fail()
except OSError as error:
    logging.getLogger("library").warning("Failed: %r", error)
warnings.warn("hush")
asyncio.run(forget_a_task())
Dying()
thread = threading.Thread(target=fail)
thread.start()
thread.join()
fail()
"""


def test_no_message_of_an_exception_or_a_warning_reaches_the_log():
    ran = subprocess.run([sys.executable, "-c", EVERY_WAY_TO_FAIL], capture_output=True, text=True)
    assert "hush" not in ran.stderr
    passed, warned, *raised = map(json.loads, ran.stderr.splitlines())
    assert passed["message"] == "Failed: 'OSError (28) from KeyError'"
    assert warned["message"].startswith("UserWarning at ")
    assert len(raised) == 4
    for line in raised:
        assert [error["type"] for error in line["errors"]] == ["OSError (28)", "KeyError"]
        assert line["errors"][0]["frames"][-1].endswith(" fail")


@sqlite_only
def test_a_request_gets_an_id_or_keeps_that_of_a_proxy(client):
    def answered(given):
        return client.get("/nowhere", headers={"X-Request-ID": given}).headers["X-Request-ID"]

    for kept in ("0123456789abcdef" * 2, "123e4567-e89b-12d3-a456-426614174000"):
        assert answered(kept) == kept
    assert len({"user-7", answered("user-7"), answered("user-7")}) == 3


@sqlite_only
def test_requests_are_counted_and_logged_by_template(client, caplog):
    caplog.set_level(logging.INFO, "swanpath")
    routes = {
        "/journeys/a/b": "/journeys/{id}",
        "/models/m/uncertainty": "/models/{id}/uncertainty",
        "/ui/journey?id=a": "/ui/journey",
        "/ui/static/pages.css": "/ui/static",
        "/nowhere": "none",
    }
    for path in ["/health", *routes]:
        client.get(path, follow_redirects=False)
    assert [r.fields["route"] for r in caplog.records if r.msg == "Request"] == [*routes.values()]
    for route in ["/health", *routes.values()]:
        assert metric(client, LATENCY, method="GET", route=route) == 1
    assert metric(client, LATENCY, route="/journeys/{id}", status="404") == 1


def test_the_queue_is_measured(client, service):
    assert (metric(client, "swanpath_jobs"), metric(client, AGE)) == (0, 0)
    send(client, market(500))
    for _ in range(3):
        start_training(client)
    queue.claim(service.database, queue.waiting(service.database, 1)[0], 60)
    with service.database.write() as session:
        session.connection().exec_driver_sql("UPDATE jobs SET created_at = created_at - 1e6 * pk")
    for state, jobs, age in (("running", 1, 1e6), ("waiting", 2, 3e6)):
        assert metric(client, "swanpath_jobs", kind="prepare", state=state) == jobs
        assert metric(client, AGE, state=state) == pytest.approx(age, rel=0.01)
    assert metric(client, "swanpath_dependency_up", dependency="database") == 1


def test_metrics_need_a_key(tmp_path):
    client = TestClient(create_app(Service(Settings(home=tmp_path, api_keys="secret"))))
    refused = client.get("/metrics")
    ok(refused, 401)
    assert refused.headers["X-Request-ID"]
    client.headers["Authorization"] = "Bearer secret"
    assert metric(client, LATENCY, status="401") == 1
