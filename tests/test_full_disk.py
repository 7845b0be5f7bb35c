"""A full disk is named in the answer, in a job's failure and in /ready."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from sqlalchemy import event, select

from swanpath.storage import disks
from swanpath.storage.tables import DatasetRow
from tests.support.api import ok, refusal, run_instead, run_jobs, send, sqlite_only, start_training
from tests.support.data import market, path

# The system refuses every write to it, as on a full disk.
FULL = Path("/dev/full")
needs_the_device = pytest.mark.skipif(not FULL.exists(), reason="this system has no /dev/full")


def leave_no_room(database):
    if database.is_sqlite:
        # SQLite raises this limit to the pages that the file has.
        limit = "PRAGMA max_page_count = 1"
        event.listen(database.engine, "checkout", lambda driver, *_: driver.execute(limit))
        return
    with database.engine.begin() as connection:
        connection.exec_driver_sql(
            "CREATE FUNCTION no_room() RETURNS trigger AS 'BEGIN RAISE disk_full; END' "
            "LANGUAGE plpgsql; CREATE TRIGGER no_room BEFORE INSERT ON pieces "
            "EXECUTE FUNCTION no_room()"
        )


def test_a_write_says_so_and_stores_nothing_and_reads_go_on(client, service):
    send(client, [path("search")])
    ok(client.get("/ready"))
    leave_no_room(service.database)
    problem = ok(client.post("/journeys", json={"journeys": market(2_000)}), 507)
    assert problem["code"] == "disk-full"
    assert "disk of the database is full" in problem["detail"]
    assert refusal(client.get("/ready"), 503) == problem["detail"]
    assert len(ok(client.get("/journeys"))["items"]) == 1


@needs_the_device
@sqlite_only
@pytest.mark.parametrize(
    "write", [lambda: FULL.write_text("a"), lambda: pl.DataFrame({"a": [1]}).write_ipc(FULL)]
)
def test_a_job_fails_at_once_and_says_so(client, service, monkeypatch, write):
    send(client, market(600))
    run_instead(monkeypatch, "prepare", lambda job: write())
    model_id = start_training(client)
    run_jobs(service, most=1)
    model = ok(client.get(f"/models/{model_id}"))
    assert (model["status"], model["failure"]["code"]) == ("failed", "disk-full")
    assert "disk of the temporary folder is full" in model["error"]
    # Or a schedule would take this data for trained, even once there is room.
    with service.database.read() as session:
        assert session.scalars(select(DatasetRow)).one().trained_revision is None


@sqlite_only
def test_ready_says_so_before_a_write_has_failed(client, tmp_path, monkeypatch):
    monkeypatch.setattr(disks, "_LEAST_FREE_BYTES", shutil.disk_usage(tmp_path).total + 1)
    assert "disk of the database is full" in refusal(client.get("/ready"), 503)
