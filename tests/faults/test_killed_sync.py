"""A sync whose process gets SIGKILL inside each of its transactions in turn."""

import sqlite3
from contextlib import closing
from itertools import count

import polars as pl
import pytest
from fastapi.testclient import TestClient

from swanpath.runtime.settings import Connection
from swanpath.server.app import create_app
from tests.support.api import ok, run_jobs
from tests.support.dying import is_killed_at_commit
from tests.support.files import imported, stored

pytestmark = pytest.mark.slow

COLUMNS = ["event_id", "user_id", "device_id", "time", "type", "channel", "value"]
FIRST = [
    ("1", None, "phone", "2025-03-01T10:00:00Z", "touch", "search", None),
    ("2", "bo", None, "2025-03-09T10:00:00Z", "touch", "mail", None),
    ("3", "bo", None, "2025-03-10T10:00:00Z", "conversion", None, 5),
]
# A late touch, and an order that links the phone to an account.
LATER = [
    ("4", "bo", None, "2025-03-08T10:00:00Z", "touch", "video", None),
    ("5", "al", "phone", "2025-03-11T10:00:00Z", "conversion", None, 7),
]


def test_the_next_run_leaves_what_one_import_would(service, tmp_path):
    http, file = TestClient(create_app(service)), tmp_path / "warehouse.db"
    service.settings.connections["db"] = Connection(url=f"sqlite:///{file}")
    asked = {"connection": "db", "query": "SELECT * FROM log", "watermark": "time"}

    def holds(rows):
        with closing(sqlite3.connect(file)) as warehouse, warehouse:
            warehouse.executescript(f"DROP TABLE IF EXISTS log; CREATE TABLE log {(*COLUMNS,)}")
            warehouse.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def contents(name):
        people = (http.get(f"/users/{id}", params={"dataset": name}) for id in ("bo", "phone"))
        return stored(http, name), sum(ok(one)["items"][0]["events"] for one in people)

    imported(http, pl.DataFrame(FIRST + LATER, COLUMNS, orient="row").write_csv())
    clean = stored(http)
    assert sorted(len(one["touchpoints"]) for one in clean if one["converted"]) == [1, 2]
    for last in count():
        holds(FIRST)
        name = f"d{last}"
        url = "/syncs/" + ok(http.post("/syncs", json=asked, params={"dataset": name}), 201)["id"]
        run_jobs(service)
        before = contents(name), ok(http.get(url))["read_to"]
        holds(FIRST + LATER)
        ok(http.post(f"{url}/run"), 202)
        if killed := is_killed_at_commit(service, last):
            assert (contents(name), ok(http.get(url))["read_to"]) == before
        run_jobs(service)
        journeys, events = contents(name)
        assert (journeys, events, ok(http.get(url))["rows"]) == (clean, 5, 2)
        if not killed:
            break
    assert last > 5
