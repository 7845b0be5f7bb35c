"""Faults of an installation with Postgres, Redis and Celery workers.

The tests pass in any order. This one starts the fewest processes.
"""

import os
import signal
import subprocess
from contextlib import closing

import pytest

from swanpath.jobs.broker import TASK, celery_app
from swanpath.runtime.settings import Settings
from tests.faults import steps
from tests.faults.steps import TINY, answers, begin, stored_count
from tests.support.api import ok, refusal, run_jobs, send, wait_for_model
from tests.support.data import timed
from tests.support.files import start_import
from tests.support.installation import (
    PRIVATE,
    Installation,
    metric,
    wait_for_import,
    wait_until_ready,
)
from tests.support.mix import weekly_table
from tests.support.processes import (
    SWANPATH,
    Postgres,
    Redis,
    environment,
    has_ended,
    program,
    wait_until,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("celery")
    with Postgres() as postgres, Redis(folder) as redis:
        urls = {"database_url": postgres.url + "postgres", "broker_url": redis.url}
        with Installation(folder, **urls) as site:
            site.postgres, site.redis = postgres, redis
            yield site


@pytest.fixture
def site(installation):
    installation.bring_up(workers=1)
    installation.wait_until_idle()
    yield installation
    assert PRIVATE not in installation.log_text()


def worker_of(site, process):
    return next(worker for worker in site.workers if worker.popen.pid == process.ppid())


def test_a_worker_is_killed_during_an_import(site, dataset):
    import_id, _ = steps.freeze_import(site, dataset)
    for worker in site.workers:
        worker.kill()
    assert stored_count(site.http, dataset) == 0
    site.bring_up(workers=1)
    assert wait_for_import(site.http, import_id)["status"] == "ready"
    assert stored_count(site.http, dataset) == steps.USERS
    wait_until(lambda: not any(site.scratch.glob("swanpath@*")), "both attempts' files are gone")


def test_short_work_does_not_wait_behind_a_training(site, dataset):
    steps.short_work_passes_a_training(site, dataset)


def test_a_worker_fits_the_same_mix_model_as_one_process_does(site, dataset, tmp_path):
    table = weekly_table()[0].write_csv().encode()

    def start(http):
        ok(http.put("/series", content=table, params={"dataset": dataset}))
        return ok(http.post("/models", params={"dataset": dataset}), 202)["id"]

    theirs = start(site.http)
    with steps.in_this_process(Settings(home=tmp_path)) as client:
        ours = start(client)
        run_jobs(client.app.state.service)
        expected = ok(client.get(f"/models/{ours}/mix"))
    wait_for_model(site.http, theirs)
    assert ok(site.http.get(f"/models/{theirs}/mix")) == expected


def test_every_message_is_delivered_twice(site, dataset, undisturbed):
    site.bring_up(workers=2)
    model_id, sent = begin(site.http, dataset), set()

    def repeat_messages():
        jobs = {row.pk for row in site.sql("SELECT pk FROM jobs")}
        for job in [*(jobs - sent)] * 2:
            celery.send_task(TASK, args=[job])
        sent.update(jobs)
        return not jobs

    with closing(celery_app(Settings(**site.settings))) as celery:
        wait_until(repeat_messages, "it is trained")
    assert answers(site.http, model_id) == undisturbed
    assert sum(ok(site.http.get(f"/models/{model_id}"))["workers"].values()) == 6
    for job in sent:
        site.wait_for_line(message="Job done", job=job)
        assert len(site.lines(message="Job done", job=job)) == 1


def test_one_of_two_workers_is_killed_mid_member(site, dataset, undisturbed):
    site.bring_up(workers=2)
    model_id, process = steps.freeze_training(site, dataset)
    assert process.nice() > os.nice(0)
    worker_of(site, process).kill()
    assert answers(site.http, model_id) == undisturbed
    assert len(ok(site.http.get(f"/models/{model_id}"))["workers"]) == 2


def test_all_workers_are_killed_mid_member(site, dataset, undisturbed):
    model_id, _ = steps.freeze_training(site, dataset)
    for worker in site.workers:
        worker.kill()
    wait_until(lambda: metric(site.http, "swanpath_jobs"), "the metrics show jobs")
    site.bring_up(workers=1)
    assert answers(site.http, model_id) == undisturbed


def test_redis_is_restarted_empty(site, dataset, undisturbed):
    busy, _ = steps.begin_endless(site, f"{dataset}-busy")
    model_id = begin(site.http, dataset)
    wait_until(lambda: not site.count("jobs WHERE published_at IS NULL"), "its message waits")
    site.redis.kill()
    assert "broker" in refusal(site.http.get("/ready"), 503)
    ok(site.http.delete(f"/models/{busy}"), 204)
    site.redis.start()
    assert answers(site.http, model_id) == undisturbed
    wait_until_ready(site.http)


def test_redis_is_frozen(site, dataset, undisturbed):
    with site.redis.frozen():
        model_id = begin(site.http, dataset)
        assert "broker" in refusal(site.http.get("/ready"), 503)
        assert metric(site.http, "swanpath_dependency_up", dependency="broker") == 0
        assert ok(site.http.get(f"/models/{model_id}"))["status"] == "queued"
    assert answers(site.http, model_id) == undisturbed
    wait_until_ready(site.http)


def test_postgres_is_restarted_during_training(site, dataset, undisturbed):
    ours = [site.server, *site.workers]
    model_id, process = steps.freeze_training(site, dataset)
    # With no checkpoint, as after a crash.
    site.postgres.stop(signal.SIGQUIT)
    try:
        process.resume()
        assert "database" in refusal(site.http.get("/ready"), 503)
        refused = site.http.post("/journeys", json=timed(PRIVATE), params={"dataset": dataset})
        assert "Try again" in refusal(refused, 503)
        assert refused.headers["Retry-After"]
        ok(site.http.get("/health"))
        site.wait_for_line(pid=process.pid, level="warning")
    finally:
        site.postgres.start()
    wait_until_ready(site.http)
    assert answers(site.http, model_id) == undisturbed
    assert stored_count(site.http, dataset) == len(steps.JOURNEYS)
    assert all(one.is_alive for one in ours)
    assert not has_ended(process)


def test_postgres_is_frozen(site):
    with site.postgres.frozen():
        assert "database" in refusal(site.http.get("/ready"), 503)
        assert metric(site.http, "swanpath_jobs") is None
    wait_until_ready(site.http)


def test_a_job_always_crashes_and_errors_quote_rows(site, dataset):
    """Postgres puts a row that it refuses into its message."""
    # Pieces are compressed, so the feature's name is what it can quote.
    rule = f"CHECK (name <> 'context.{PRIVATE}') NOT VALID"
    site.sql(f"ALTER TABLE features ADD CONSTRAINT unforeseen {rule}")
    journey = timed(PRIVATE, id=f"{PRIVATE}-refused", user_id=PRIVATE, context={PRIVATE: "x"})
    response = site.http.post(
        "/journeys", json=journey, params={"dataset": dataset}, headers={"Connection": "close"}
    )
    refusal(response, 500)
    line = site.wait_for_line(request_id=response.headers["X-Request-ID"], level="error")
    assert "psycopg.errors.CheckViolation (23514)" in [error["type"] for error in line["errors"]]

    file = f"journey_id,channel,converted,context.{PRIVATE}\n{journey['id']},{PRIVATE},1,x\n"
    failed = wait_for_import(site.http, start_import(site.http, file, dataset=dataset))
    assert failed["status"] == "failed"
    assert failed["error"].startswith("The import step failed 3 times: ")
    assert "IntegrityError" in failed["error"]
    assert PRIVATE not in failed["error"]
    job = site.lines(message="Job given up")[-1]["job"]
    assert len(site.lines(message="Job started", job=job)) == 3


@pytest.mark.parametrize("what", ["model", "dataset"])
def test_it_is_deleted_while_training(site, dataset, what):
    steps.delete_while_training(site, f"{dataset}-{what}", what)


def test_two_servers_take_16_writers_and_keep_one_schedule(site, dataset):
    with site.start_server() as second:
        steps.write_from_16_threads([site.http, second.http], dataset)
        steps.follow_a_schedule(second.http, f"{dataset}-2")


def test_a_backup_is_restored(site, dataset, tmp_path):
    model_id = begin(site.http, dataset, TINY)
    wait_for_model(site.http, model_id)
    asked = {"model_id": model_id, "journey_ids": [steps.JOURNEYS[0]["id"]]}
    with site.database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as admin:
        admin.exec_driver_sql("CREATE DATABASE restored")
    url = site.postgres.url + "restored"
    for command, database in (("pg_dump", site.settings["database_url"]), ("pg_restore", url)):
        program(command)
        steps.run_from_the_manual(command, tmp_path, SWANPATH_DATABASE_URL=database)
    with steps.in_this_process(Settings(database_url=url)) as restored:
        assert ok(restored.get("/datasets")) == ok(site.http.get("/datasets"))
        assert ok(restored.post("/attribute", json=asked)) == ok(
            site.http.post("/attribute", json=asked)
        )
        assert send(restored, [timed("new")], dataset=dataset)["created"] == 1


def test_workers_refuse_a_newer_database(site, dataset):
    ((current,),) = site.sql("SELECT version_num FROM alembic_version")
    site.sql("UPDATE alembic_version SET version_num = 'future'")
    try:
        env = environment(**site.settings)
        new = subprocess.run(
            [*SWANPATH, "worker"], env=env, capture_output=True, text=True, timeout=120
        )
        assert (new.returncode, "Traceback" in new.stderr) == (1, False)
        assert "newer Swanpath" in new.stderr
        model_id = begin(site.http, dataset, TINY)
        wait_until(lambda: "newer Swanpath" in site.log_text(), "a running worker refuses too")
        assert ok(site.http.get(f"/models/{model_id}"))["status"] == "queued"
        ok(site.http.delete(f"/models/{model_id}"), 204)
    finally:
        site.sql("UPDATE alembic_version SET version_num = :current", current=current)


def test_a_stopped_worker_hands_its_job_back(site, dataset):
    model_id, job = steps.begin_endless(site, dataset)
    for worker in site.workers:
        children = worker.children()
        worker.stop()
        assert worker.popen.returncode == 0
        assert all(map(has_ended, children))
    assert site.sql("SELECT worker FROM jobs WHERE pk = :job", job=job) == [(None,)]
    assert site.lines(message="Job stopped", job=job)
    ok(site.http.delete(f"/models/{model_id}"), 204)
