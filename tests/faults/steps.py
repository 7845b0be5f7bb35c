"""What is asked of an installation on either database, with either way of running jobs."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from fastapi.testclient import TestClient

from swanpath.server.app import create_app
from swanpath.services.service import Service
from tests.support.api import for_threads, ok, send, start_training, wait_for_model
from tests.support.data import START, market, timed
from tests.support.events import order, post, touch
from tests.support.files import start_import
from tests.support.installation import KEY, PRIVATE, wait_for_import
from tests.support.processes import wait_until

JOURNEYS = [
    one | {"id": PRIVATE + one["id"], "user_id": PRIVATE + one["user_id"]} for one in market(800)
]
SMALL = {"members": 5, "epochs": 2, "dropout_passes": 20, "seed": 7, "interactions": False}
TINY = {"kind": "logistic", "members": 1, "epochs": 1}
# The paper preset does not stop early.
ENDLESS = {"preset": "paper", "members": 500, "epochs": 1000}

USERS = 6_000
LOG = "user_id,time,type,channel\n" + "".join(
    f"{PRIVATE}{user},{START + step},touch,{PRIVATE}\n"
    for user in range(USERS)
    for step in range(3)
)

MID_TRAINING = (
    "kind = 'train' AND EXISTS (SELECT 1 FROM members m"
    " WHERE m.model_pk = jobs.model_pk AND m.worker = jobs.worker)"
    " AND (SELECT count(*) FROM jobs WHERE kind = 'train') > 1"
)
MID_IMPORT = (
    "kind = 'import' AND EXISTS (SELECT 1 FROM pieces p, sources s"
    " WHERE p.first_load = s.pk AND s.job_pk = jobs.pk AND NOT s.published)"
)


@contextmanager
def in_this_process(settings):
    """One more API process, at no cost. It runs no jobs."""
    service = Service(settings)
    with closing(service.database):
        headers = {"Authorization": f"Bearer {KEY}"} if settings.api_keys else {}
        yield TestClient(create_app(service), "http://localhost", headers=headers)


def begin(http, dataset, config=SMALL):
    send(http, JOURNEYS, dataset=dataset)
    return start_training(http, dataset, **config)


def answers(http, model_id):
    """Everything that a model says, less what names the model itself."""
    url, ids = f"/models/{model_id}", [journey["id"] for journey in JOURNEYS[:2]]
    given = [timed("strong", "useless"), timed(*["weak", PRIVATE] * 6)]

    def results(**asked):
        return ok(http.post("/attribute", json={"model_id": model_id, **asked}))["results"]

    return {
        "metrics": wait_for_model(http, model_id)["metrics"],
        "given": results(journeys=given),
        "stored": results(journey_ids=ids),
        "overall": ok(http.get(f"{url}/uncertainty")),
        "one": ok(http.get(f"{url}/uncertainty", params={"journey_id": ids[0]})),
    }


def stored_count(http, dataset):
    return ok(http.get(f"/datasets/{dataset}"))["journeys"]


def freeze_training(site, dataset):
    """The model's id, and a process that has stored one of its members and is at the next."""
    return site.freeze_worker(lambda: begin(site.http, dataset), MID_TRAINING)


def freeze_import(site, dataset):
    """The import's id, and a process that has stored rows which it has yet to publish."""

    def start():
        site.http.delete(f"/datasets/{dataset}")
        return start_import(site.http, LOG, dataset=dataset)

    return site.freeze_worker(start, MID_IMPORT)


def begin_endless(site, dataset):
    """The model's id, and the job that is training it."""
    model_id = begin(site.http, dataset, ENDLESS)
    running = "SELECT pk FROM jobs WHERE kind = 'train' AND worker IS NOT NULL"
    return model_id, wait_until(lambda: site.sql(running), "it trains")[0].pk


def delete_while_training(site, dataset, what):
    tables = ("models", "members", "snapshot_chunks", "journeys", "sources")
    kept = tables if what == "dataset" else tables[:3]
    before = [site.count(table) for table in kept]
    model_id, job = begin_endless(site, dataset)
    ok(site.http.delete(f"/models/{model_id}" if what == "model" else f"/datasets/{dataset}"), 204)
    site.wait_for_line(message="Job stopped", job=job)
    site.wait_until_idle()
    assert [site.count(table) for table in kept] == before


def write_from_16_threads(servers, dataset):
    """Each has journeys and a user of its own, and all of them replace one journey."""
    first, rounds = servers[0], 3
    for http in servers:
        for_threads(http)
    model_id = begin(first, dataset, SMALL | {"members": 500})
    wait_for_model(first, model_id, lambda model: model["progress"] > 0)

    def write(writer):
        http, user, created = servers[writer % len(servers)], f"{PRIVATE}-writer-{writer}", 0
        for turn in range(rounds):
            own = [timed(PRIVATE, id=f"{user}-{turn}-{number}") for number in range(5)]
            created += send(http, [*own, timed(PRIVATE, id=PRIVATE)], dataset=dataset)["created"]
            post(http, touch(PRIVATE, turn, user), order(turn + 0.5, user), dataset=dataset)
        return created

    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(write, range(16))) == 16 * rounds * 5 + 1
    for http in servers:
        totals = ok(http.get(f"/datasets/{dataset}"))
        assert totals["journeys"] == len(JOURNEYS) + 16 * rounds * 6 + 1
        assert totals["conversions"] == sum(one["converted"] for one in JOURNEYS) + 16 * rounds
    assert ok(first.get(f"/models/{model_id}"))["error"] is None
    ok(first.delete(f"/models/{model_id}"), 204)


def follow_a_schedule(http, dataset):
    first = wait_for_model(http, begin(http, dataset, TINY))

    def versions():
        return ok(http.get("/models", params={"dataset": dataset}))["items"]

    ok(http.patch(f"/datasets/{dataset}", json={"update_every_hours": 0.0002}))
    send(http, [timed("new")], dataset=dataset)
    wait_until(lambda: len(versions()) > 1, "it is due")
    assert wait_for_model(http, versions()[0]["id"])["lineage"]["parent_id"] == first["id"]
    assert len(versions()) == 2
    ok(http.patch(f"/datasets/{dataset}", json={"update_every_hours": None}))


def run_from_the_manual(command, folder, **variables):
    """Runs the line of docs/running.md that starts so."""
    manual = (Path(__file__).parents[2] / "docs/running.md").read_text()
    (line,) = re.findall(rf"^{command} .*", manual, re.MULTILINE)
    subprocess.run(["sh", "-c", line], cwd=folder, env=os.environ | variables, check=True)


def short_work_passes_a_training(site, dataset):
    """The one worker process never ends its job."""
    model_id, job = begin_endless(site, dataset)
    other = f"{dataset}-other"
    assert wait_for_import(site.http, start_import(site.http, LOG, dataset=other))["rows"] > USERS
    assert linear_report(site.http, other)["rows"][0]["key"] == PRIVATE
    assert site.count("jobs WHERE pk = :pk AND attempt = 1 AND worker IS NOT NULL", pk=job) == 1
    ok(site.http.delete(f"/models/{model_id}"), 204)


def linear_report(http, dataset):
    def done():
        answer = http.get("/reports/attribution", params={"dataset": dataset, "method": "linear"})
        return answer.status_code != 202 and ok(answer)

    return wait_until(done, "the report comes")
