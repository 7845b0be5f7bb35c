"""The main job with real processes: servers, local children, Postgres, Redis and Celery workers."""

import signal
import subprocess

import pytest

from tests.support.api import ok, refusal, send, start_training, wait_for_model
from tests.support.data import market, timed
from tests.support.processes import Server, Worker, wait_until

JOURNEYS = market(4000)
CONFIG = {"members": 15, "epochs": 80, "seed": 7}


def answers(http, model_id):
    """Everything that a model says, less what names the model itself."""
    given = {"journeys": [timed("strong", "useless"), timed(*["weak", "new"] * 6)]}
    url = f"/models/{model_id}"
    return {
        "given": ok(http.post("/attribute", json=given))["results"],
        "stored": ok(http.post("/attribute", json={"journey_ids": ["j1", "j2"]}))["results"],
        "overall": ok(http.get(f"{url}/uncertainty")),
        "one": ok(http.get(f"{url}/uncertainty", params={"journey_id": "j1"})),
        "metrics": ok(http.get(url))["metrics"],
    }


def begin(server):
    send(server.http, JOURNEYS)
    return start_training(server.http, **CONFIG)


def wait_until_midway(server, model_id):
    model = wait_for_model(server.http, model_id, lambda model: model["progress"] > 0)
    assert model["status"] == "running"
    return model


def finish_and_restart(server, model_id):
    model = wait_for_model(server.http, model_id)
    before = answers(server.http, model_id)
    server.stop()
    server.start()
    assert answers(server.http, model_id) == before
    return model, before


def is_running(worker_name):
    command = ["ps", "-o", "stat=", "-p", worker_name.rpartition(":")[2]]
    state = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """SQLite, and one local process."""
    with Server(home=tmp_path_factory.mktemp("sqlite"), workers=1) as server:
        return finish_and_restart(server, begin(server))


def test_sqlite_with_the_local_runner(undisturbed):
    model, said = undisturbed
    assert list(model["workers"].values()) == [16]
    assert not any(map(is_running, model["workers"]))
    assert model["metrics"]["auc_roc"] > 0.75
    strong, useless = said["given"][0]["touchpoints"]
    assert strong["incremental_credit"] > 0.5 > useless["incremental_credit"]
    assert said["one"]["ensemble"]["mean"] == pytest.approx(said["stored"][0]["probability"])
    assert said["overall"]["mc_dropout"]["std"] > 0


def test_postgres_and_two_celery_workers_give_the_same_model(
    undisturbed, postgres_url, redis_server
):
    settings = {"database_url": postgres_url, "broker_url": redis_server.url}
    with Worker(**settings), Worker(**settings), Server(**settings) as server:
        ok(server.http.get("/ready"))
        # A worker loads PyTorch with its first job, so the other could do a short run alone.
        send(server.http, JOURNEYS, dataset="warm-up")
        warm_up = start_training(server.http, "warm-up", members=500, epochs=80)
        wait_for_model(server.http, warm_up, lambda model: len(model["workers"]) == 2)
        ok(server.http.post(f"/models/{warm_up}/cancel"))

        model, said = finish_and_restart(server, begin(server))
        assert ok(server.http.get(f"/models/{warm_up}"))["status"] == "cancelled"
    assert len(model["workers"]) == 2
    assert sum(model["workers"].values()) == 16
    assert said == undisturbed[1]


def test_a_killed_server_leaves_no_child_and_its_training_resumes(undisturbed, tmp_path):
    with Server(home=tmp_path, workers=2, lease_seconds=3) as server:
        model_id = begin(server)
        children = wait_until_midway(server, model_id)["workers"]
        server.stop(signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, children)), "the children end")
        server.start()
        wait_for_model(server.http, model_id)
        assert answers(server.http, model_id) == undisturbed[1]


def test_training_survives_a_killed_worker_and_an_emptied_redis(
    undisturbed, postgres_url, redis_server
):
    settings = {"database_url": postgres_url, "broker_url": redis_server.url, "lease_seconds": 3}
    with Worker(**settings) as worker, Server(**settings) as server:
        model_id = begin(server)
        wait_until_midway(server, model_id)
        worker.kill()
        redis_server.kill()
        assert "broker" in refusal(server.http.get("/ready"), 503)
        waiting = start_training(server.http, preset="paper")
        redis_server.start()
        worker.start()
        wait_for_model(server.http, model_id)
        assert answers(server.http, model_id) == undisturbed[1]
        wait_for_model(server.http, waiting)
