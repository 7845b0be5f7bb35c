"""Claims, leases and fences, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from swanpath import tasks
from swanpath.domain.errors import InvalidInput
from swanpath.jobs import leases, queue
from swanpath.jobs.execution import execute
from swanpath.jobs.registry import TASKS
from swanpath.storage.tables import JobRow, MemberRow, ModelRow, SnapshotChunkRow
from tests.support.api import (
    count_rows,
    ok,
    refusal,
    run_instead,
    run_jobs,
    send,
    sqlite_only,
    start_training,
)
from tests.support.data import market
from tests.support.files import LOG, start_import
from tests.support.processes import wait_until

EXPIRED = -1


@pytest.fixture
def model_id(client):
    send(client, market(500))
    return start_training(client)


def next_job(service):
    return queue.waiting(service.database, 1)[0]


def leftovers(service):
    return [count_rows(service, table) for table in (JobRow, MemberRow, SnapshotChunkRow)]


def test_one_of_many_claims_wins(service, model_id):
    job = next_job(service)
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda _: queue.claim(service.database, job, 60), range(8)))
    assert sum(claim is not None for claim in claims) == 1


def test_a_message_delivered_twice_does_its_work_once(service, model_id):
    job = next_job(service)
    execute(service.database, service.settings, job)
    execute(service.database, service.settings, job)
    assert count_rows(service, JobRow) == 4


def test_a_worker_that_lost_its_lease_can_write_nothing(service, model_id):
    database, job = service.database, next_job(service)
    stale = queue.claim(database, job, EXPIRED)
    queue.take_back_expired(database)
    current = queue.claim(database, job, 60)
    queue.take_back_expired(database)
    assert not leases.renew(database, stale, 60)
    with pytest.raises(leases.LeaseLost), leases.fenced(database, stale):
        pass
    queue.fail(database, stale, InvalidInput("too late"))
    assert leases.renew(database, current, 60)


def test_a_job_that_keeps_expiring_fails_its_model(client, service, model_id):
    for _ in range(queue.MOST_FAILURES):
        queue.claim(service.database, next_job(service), EXPIRED)
        queue.take_back_expired(service.database)
    assert "stopped responding" in ok(client.get(f"/models/{model_id}"))["error"]


def test_a_job_that_always_crashes_fails_its_model_with_the_reason(
    client, service, model_id, monkeypatch
):
    run_instead(monkeypatch, "finish", lambda job: 1 / 0)
    run_jobs(service)
    model = ok(client.get(f"/models/{model_id}"))
    assert model["status"] == "failed"
    assert model["error"] == "The finish step failed 3 times: ZeroDivisionError: division by zero"
    assert leftovers(service) == [0, 0, 0]


def test_stopping_the_server_is_no_failure(client, service, model_id):
    for _ in range(queue.MOST_FAILURES + 1):
        claim = queue.claim(service.database, next_job(service), 60)
        queue.take_back_from(service.database, claim.worker, reason=None)
    run_jobs(service)
    assert ok(client.get(f"/models/{model_id}"))["status"] == "ready"


def test_a_worker_that_is_stopping_hands_its_job_back(service, model_id):
    job = next_job(service)
    for _ in range(queue.MOST_FAILURES + 1):
        execute(service.database, service.settings, job, is_stopping=lambda: True)
        assert next_job(service) == job


def test_a_waiting_job_is_published_again_after_a_while(service, model_id):
    job = next_job(service)
    assert queue.due_for_publishing(service.database, again_after=60) == [job]
    queue.mark_published(service.database, job)
    assert queue.due_for_publishing(service.database, again_after=60) == []
    assert queue.due_for_publishing(service.database, again_after=EXPIRED) == [job]


@pytest.mark.parametrize("action", ["cancel", "delete model", "delete dataset"])
def test_running_work_stops_and_leaves_nothing(client, service, model_id, action, monkeypatch):
    def endless(job):
        wait_until(job.checkpoint, "the heartbeat notices")

    run_jobs(service, most=2)
    assert all(leftovers(service))
    run_instead(monkeypatch, "train", endless)
    settings, job = service.settings.model_copy(update={"lease_seconds": 1}), next_job(service)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(execute, service.database, settings, job)
        wait_until(lambda: next_job(service) != job, "the job is claimed")
        if action == "cancel":
            assert ok(client.post(f"/models/{model_id}/cancel"))["status"] == "cancelled"
        else:
            url = f"/models/{model_id}" if action == "delete model" else "/datasets/default"
            ok(client.delete(url), 204)
            refusal(client.get(f"/models/{model_id}"), 404)
        running.result(timeout=60)
    run_jobs(service)
    assert leftovers(service) == [0, 0, 0]
    assert count_rows(service, ModelRow) == (action == "cancel")


@sqlite_only
@pytest.mark.parametrize("kind", ["prepare", "train", "finish"])
def test_a_failing_job_that_names_a_ready_model_leaves_it_whole(client, service, model_id, kind):
    run_jobs(service)
    before, members = ok(client.get(f"/models/{model_id}")), count_rows(service, MemberRow)
    with service.database.write() as session:
        row = session.scalar(select(ModelRow))
        TASKS[kind].enqueue(session, row.dataset_pk, row.pk, numbers=[0])
    run_jobs(service)
    assert ok(client.get(f"/models/{model_id}")) == before
    assert leftovers(service) == [0, members, 0]


def test_short_work_goes_first(client, service, model_id):
    start_import(client, LOG)
    start_import(client, LOG)
    with service.database.read() as session:
        kinds = [session.get(JobRow, pk).kind for pk in queue.waiting(service.database, 9)]
    # The second import waits for the first.
    assert kinds == ["import", "prepare"]


def test_only_a_commit_that_leaves_a_job_wakes_the_workers(client, service):
    woken = service.dispatcher._woken
    send(client, market(500))
    with pytest.raises(ZeroDivisionError), service.database.write() as session:
        raise ZeroDivisionError(TASKS["tidy"].enqueue(session, 1))
    assert not woken.is_set()
    start_training(client)
    assert woken.is_set()


NEW_TASK = """
from swanpath.domain.errors import Conflict
from swanpath.jobs.registry import Priority, task
from swanpath.storage.tables import DatasetRow


def note(session, job, error):
    session.get(DatasetRow, job.dataset_pk).timezone = str(error)


@task("move", Priority.IMPORT, on_failure=note)
def move(job):
    if "zone" not in job.claim.arguments:
        raise Conflict("nowhere")
    with job.finish() as session:
        session.get(DatasetRow, job.claim.dataset_pk).timezone = job.claim.arguments["zone"]
"""


@sqlite_only
def test_a_new_kind_of_job_is_one_new_file(client, service, tmp_path, monkeypatch, request):
    (tmp_path / "moving.py").write_text(NEW_TASK)
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path)])
    request.addfinalizer(lambda: TASKS.pop("move"))
    tasks.register_all()
    send(client, market(2))
    for arguments, outcome in (({"zone": "Asia/Tokyo"}, "Asia/Tokyo"), ({}, "nowhere")):
        with service.database.write() as session:
            TASKS["move"].enqueue(session, 1, **arguments)
        run_jobs(service)
        assert ok(client.get("/datasets/default"))["timezone"] == outcome
