"""Idempotency-Key, and the limit on queued work."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import update

from swanpath.domain import limits
from swanpath.schemas.imports import ImportOptions, Mapping
from swanpath.server.app import create_app
from swanpath.services import imports
from swanpath.services.service import Service
from swanpath.storage import imports as stored_imports
from swanpath.storage.receipts import Attempt
from swanpath.storage.tables import ImportRow, ModelRow, ReceiptRow
from tests.support.api import (
    count_rows,
    count_stored,
    for_threads,
    ok,
    refusal,
    run_jobs,
    send,
    sqlite_only,
)
from tests.support.data import market, path
from tests.support.events import touch
from tests.support.files import LOG, start_import


def once(key):
    return {"Idempotency-Key": key}


def test_duplicates_on_two_servers_are_done_once_and_answered_alike(service, client):
    elsewhere = Service(service.settings)
    servers = [for_threads(client), for_threads(TestClient(create_app(elsewhere)))] * 2
    send(client, market(200))
    requests = {
        "/journeys": ({"json": path("a")}, {"json": path("b")}),
        "/events": tuple({"json": {"events": [touch(name, 1)]}} for name in "ab"),
        "/imports": ({"files": {"file": LOG}}, {"files": {"file": LOG + "\n"}}),
        "/models": ({"json": {"members": 2}}, {"json": {"members": 3}}),
    }
    for route, (same, other) in requests.items():
        with ThreadPoolExecutor(4) as pool:
            sent = [pool.submit(s.post, route, headers=once(route), **same) for s in servers]
        answers = [one.result() for one in sent] + [client.post(route, headers=once(route), **same)]
        assert answers[0].is_success, answers[0].text
        assert len({(answer.status_code, answer.text) for answer in answers}) == 1
        assert "another request" in refusal(client.post(route, headers=once(route), **other))
        refusal(client.post(route, headers=once(route), params={"dataset": "other"}, **same))
    counts = [count_rows(service, table) for table in (ImportRow, ModelRow)]
    assert [count_stored(service)[0], *counts] == [201, 1, 1]
    refusal(client.get("/datasets/other"), 404)
    elsewhere.database.close()

    with service.database.write() as session:
        aged = ReceiptRow.created_at - limits.RECEIPT_SECONDS - 1
        session.execute(update(ReceiptRow).values(created_at=aged))
    ok(client.post("/journeys?dataset=other", json=path("a"), headers=once("/journeys")), 201)
    ok(client.post("/journeys", json=path("b"), headers=once("/models")), 201)
    assert count_rows(service, ReceiptRow) == 2


class Interrupted(io.BytesIO):
    """A file in whose middle something else happens."""

    def __init__(self, meanwhile):
        super().__init__(LOG.encode())
        self._meanwhile = [meanwhile]

    def read(self, size):
        if self.tell() and self._meanwhile:
            self._meanwhile.pop()()
        return super().read(size)


@sqlite_only
def test_an_upload_counts_only_once_it_is_whole(service, client, monkeypatch):
    def upload(key, file=None):
        file, attempt = file or io.BytesIO(LOG.encode()), Attempt(key, "same")
        return imports.start(service, "default", file, ImportOptions(Mapping()), attempt).id

    def die():
        raise SystemExit

    monkeypatch.setattr(stored_imports, "_CHUNK_BYTES", 100)
    with pytest.raises(SystemExit):
        upload("cut", Interrupted(die))
    retried = upload("cut")
    overtaken = upload("raced", Interrupted(lambda: upload("raced")))
    run_jobs(service)
    newest, second, cut = ok(client.get("/imports"))["items"]
    assert [one["status"] for one in (newest, second, cut)] == ["ready", "ready", "failed"]
    assert (newest["id"], second["id"]) == (overtaken, retried)


@sqlite_only
def test_a_full_queue_refuses_new_work_but_answers_a_retry(client, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_JOBS", 2)
    send(client, market(200))
    model_id = ok(client.post("/models", headers=once("model")), 202)["id"]
    first = ok(client.post("/imports", content=LOG, headers=once("file")), 202)
    for full in (
        client.post("/models", headers=once("later")),
        client.post("/imports", content=LOG),
    ):
        assert "limit" in refusal(full, 429)
        assert full.headers["retry-after"] == "30"
    assert client.post("/ui/train").status_code == 429
    assert ok(client.post("/imports", content=LOG, headers=once("file")), 202) == first
    assert ok(client.post("/models", headers=once("model")), 202)["id"] == model_id
    ok(client.post(f"/models/{model_id}/cancel"))
    # A refusal does not use up its key.
    later = ok(client.post("/models", headers=once("later")), 202)["id"]
    ok(client.delete(f"/models/{later}"), 204)
    start_import(client, LOG)
    assert "Idempotency-Key" in refusal(client.post("/models", headers=once("k" * 256)))
