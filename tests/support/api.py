"""Steps that many tests of the API take."""

import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import polars as pl
import pytest
import uvicorn
from sqlalchemy import func, select

from swanpath.ingest import spill
from swanpath.jobs import queue
from swanpath.jobs.dispatcher import JobThread
from swanpath.jobs.execution import execute
from swanpath.jobs.registry import SWEEPS, TASKS, Priority
from swanpath.server.serving import listen, url_of
from swanpath.storage import index, pieces
from swanpath.storage.tables import JobRow, PieceRow
from swanpath.tasks import cleaning, staging
from tests.support.data import QUICK
from tests.support.processes import wait_until


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def refusal(response, status=422):
    """The detail of a well-formed problem document."""
    problem = ok(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert problem["status"] == status
    return problem["detail"]


def send(http, journeys, **params):
    return ok(http.post("/journeys", json={"journeys": journeys}, params=params), 201)


def start_training(http, dataset="default", **config):
    """For one epoch by default: few tests of the API need a good model."""
    body = QUICK | {"epochs": 1} | config
    return ok(http.post("/models", json=body, params={"dataset": dataset}), 202)["id"]


def run_jobs(service, most=1000):
    """Do here what a worker would, so that a test decides when each job runs."""
    for _ in range(most):
        while True:
            is_gathering = _is_gathering(service)
            if (jobs := queue.waiting(service.database, 1)) or not is_gathering:
                break
            time.sleep(0.02)
        if not jobs:
            return
        execute(service.database, service.settings, jobs[0])


def _is_gathering(service):
    """This step of a training runs among the reports, so their thread may have taken it."""
    query = select(JobRow.pk).filter_by(kind="gather")
    with service.database.read() as session:
        return session.scalar(query) is not None


def run_instead(monkeypatch, kind, run):
    monkeypatch.setitem(TASKS, kind, replace(TASKS[kind], run=run))


def train(client, dataset="default", **config):
    model_id = start_training(client, dataset, **config)
    run_jobs(client.app.state.service)
    return ok(client.get(f"/models/{model_id}"))


def wait_for_model(http, model_id, condition=lambda model: model["status"] == "ready"):
    def met():
        model = ok(http.get(f"/models/{model_id}"))
        assert model["status"] != "failed", model["error"]
        return condition(model) and model

    return wait_until(met, f"{model_id} gets that far")


def for_threads(client):
    """FastAPI builds its routes on first use, which is safe on one event loop only. A test
    client has a loop for each thread."""
    client.get("/ui/nowhere")
    return client


@contextmanager
def serving(app):
    """Yields its URL. No dispatcher is started, so jobs wait for `run_jobs`."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
    listener = listen("127.0.0.1", 0, app.state.service.settings)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield url_of(listener)
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def answering_reports(service, lowest=Priority.REPORT):
    """A thread does the jobs of `lowest` priority and above. It closes the service's database."""
    thread = JobThread(service.database, service.settings, lowest)
    thread.start()
    try:
        yield service
    finally:
        thread.stop()
        service.database.close()


def count_rows(service, table):
    with service.database.read() as session:
        return session.scalar(select(func.count()).select_from(table))


# For tests that train much and ask nothing of the database that others do not.
sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def stored_rows(service):
    """Every row in every piece, of all loads."""
    with service.database.read() as session:
        blobs = session.scalars(select(PieceRow.data)).all()
    return [row for data in blobs for row in pl.read_parquet(data).to_dicts()]


def count_stored(service):
    """How many ready-cut journeys and events are stored, shown or not."""
    types = [row.get("type") for row in stored_rows(service)]
    return types.count(None), sum(one not in (None, "cover", "link", "unlink") for one in types)


def sweep(service, most=1000):
    """Queue and run the work that a server would find due."""
    for look in SWEEPS:
        look(service.database)
    run_jobs(service, most)


def fold(service):
    """Move the loose rows of every dataset into partitions, however few they are."""
    with service.database.write() as session:
        for dataset_pk in session.scalars(select(PieceRow.dataset_pk).distinct()).all():
            cleaning.fold.enqueue(session, dataset_pk)
    run_jobs(service)


def shrink_store(monkeypatch):
    """Makes a small dataset take the paths of a large one."""
    monkeypatch.setattr(pieces, "PARTITION_SIZE", 12)
    monkeypatch.setattr(pieces, "LOOSE_SIZE", 6)
    monkeypatch.setattr(pieces, "_FOLDED_AT_ONCE", 3)
    monkeypatch.setattr(index, "SMALL_RUN", 24)
    monkeypatch.setattr(index, "_ENTRIES_PER_PAGE", 4)
    monkeypatch.setattr(index, "_ENTRIES_AT_ONCE", 40)
    monkeypatch.setattr(spill, "ROWS_PER_BATCH", 5)
    monkeypatch.setattr(staging, "_SAMPLED_ONE_IN", 2)
