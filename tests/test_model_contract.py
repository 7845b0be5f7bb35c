"""What every model must do, whatever its kind and preset. A new kind is tested here unasked."""

import pytest
from fastapi.testclient import TestClient

from swanpath.domain.training import PRESETS
from swanpath.runtime.settings import Settings
from swanpath.server.app import create_app
from swanpath.services import answers
from swanpath.services.service import Service
from tests.support.api import answering_reports, ok, refusal, run_jobs, send, train
from tests.support.data import market, path, timed

EVERY_MODEL = [(kind, name) for name, preset in PRESETS.items() for kind in preset.kinds]
EVERYTHING = ["incremental", "ensemble", "mc_dropout", "distributions", "neurons"]
JOURNEYS = market(3000)
ASKED = [timed(*["strong"] * 4), timed("weak", "useless", "useless"), timed(*["weak"] * 30)]

# Written out, and not taken from the product's own tables.
WITH_ATTENTION = {"ensemble-swan", "swan", "arnn"}
WITH_NEURONS = {"ensemble-swan", "swan"}
SINGLE_NETWORKS = {"swan", "arnn"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    service = Service(Settings(home=tmp_path_factory.mktemp("contract")))
    with answering_reports(service), pytest.MonkeyPatch.context() as patch:
        patch.setattr(answers, "WAIT_SECONDS", 120)
        client = TestClient(create_app(service))
        send(client, JOURNEYS)
        yield client


def settings(kind, preset):
    if kind in SINGLE_NETWORKS:
        return {"kind": kind, "members": 1, "epochs": 7}
    epochs = 40 if preset == "paper" else 3
    return {"kind": kind, "preset": preset, "members": 2, "epochs": epochs, "interactions": False}


def results(client, model, journeys, part="results"):
    body = {"model_id": model["id"], "journeys": journeys, "include": EVERYTHING}
    return ok(client.post("/attribute", json=body))[part]


@pytest.fixture(scope="module", params=EVERY_MODEL, ids="-".join)
def model(client, request):
    return train(client, **settings(*request.param))


@pytest.fixture
def kind(model):
    return model["config"]["kind"]


@pytest.fixture
def preset(model):
    return model["config"]["preset"]


def test_it_learns_on_the_real_scale_or_says_that_it_has_not(client, model, preset):
    (skill,) = (check for check in model["checks"] if check["name"] == "skill")
    # The thesis's recipe takes one or two steps an epoch on so little data, which may not do.
    if preset == "paper" and skill["status"] != "pass":
        assert skill["message"] in results(client, model, ASKED, part="warnings")
        return
    assert model["metrics"]["auc_roc"] > 0.6
    assert model["metrics"]["predicted_over_actual"] == pytest.approx(1, abs=0.3)
    strong, weak, _ = results(client, model, ASKED)
    assert 0 < weak["probability"] < strong["probability"] < 1


def test_it_gives_credit_that_adds_up_or_null(client, model, kind, preset):
    for result in results(client, model, ASKED):
        attention = [one["attention_credit"] for one in result["touchpoints"]]
        added = [one["incremental_credit"] for one in result["touchpoints"]]
        if kind in WITH_ATTENTION:
            assert sum(attention) == pytest.approx(1)
        else:
            assert set(attention) == {None}
        if preset == "tuned":
            assert sum(added) + result["baseline_share"] == pytest.approx(1)
        else:
            assert {*added, result["baseline_share"]} == {None}
        assert (result["neurons"] is not None) == (kind in WITH_NEURONS)


def test_it_has_a_journey_with_no_ad_as_its_baseline(client, model, preset):
    if preset == "paper":
        body = {"model_id": model["id"], "journeys": [path()]}
        assert "no touch" in refusal(client.post("/attribute", json=body))
        return
    empty, other = results(client, model, [path(), ASKED[0]])
    assert other["baseline_share"] * other["probability"] == pytest.approx(empty["probability"])


def test_it_says_how_sure_it_is(client, model, kind):
    result = results(client, model, ASKED)[1]
    ensemble, dropout = (result["uncertainty"][name] for name in ("ensemble", "mc_dropout"))
    if kind in SINGLE_NETWORKS:
        assert any("one member" in warning for warning in result["warnings"])
    else:
        assert ensemble["interval"][0] < result["probability"] < ensemble["interval"][1]
    overview = ok(client.get(f"/models/{model['id']}/uncertainty"))
    if kind == "logistic":
        assert (dropout, overview["mc_dropout"]) == (None, None)
    else:
        assert min(dropout["std"], overview["mc_dropout"]["std"]) > 0


def test_it_answers_alike_alone_and_in_a_batch(client, model):
    together = results(client, model, [*JOURNEYS[:40], *ASKED])[40:]
    for journey, among_others in zip(ASKED, together, strict=True):
        (alone,) = results(client, model, [journey])
        assert alone["probability"] == pytest.approx(among_others["probability"], abs=1e-9)
        for name in ("attention_credit", "incremental_credit"):
            one, other = ([t[name] for t in r["touchpoints"]] for r in (alone, among_others))
            assert one == pytest.approx(other, abs=1e-9)


def test_it_has_reports_that_sum_its_answers(client, model, kind, preset):
    converters = [journey for journey in JOURNEYS if journey["converted"]]
    touches = [t for result in results(client, model, converters) for t in result["touchpoints"]]
    for method, has_it in (
        ("attention", kind in WITH_ATTENTION),
        ("incremental", preset == "tuned"),
    ):
        answer = client.get(
            "/reports/attribution", params={"model_id": model["id"], "method": method}
        )
        if not has_it:
            assert f"no {method}" in refusal(answer)
            continue
        expected = dict.fromkeys(["strong", "weak", "useless"], 0)
        for touch in touches:
            expected[touch["channel"]] += touch[f"{method}_credit"]
        assert {r["key"]: r["conversions"] for r in ok(answer)["rows"]} == pytest.approx(expected)


def test_it_is_decided_by_its_seed(client, model, kind, preset):
    quick = settings(kind, preset) | {"epochs": 1, "members": 1}
    first, again, other = (
        results(client, train(client, **quick, seed=seed), ASKED)[1]["probability"]
        for seed in (5, 5, 6)
    )
    assert first == again != other


def test_it_is_updated_or_says_why_not(client, model, preset):
    answer = client.post(f"/models/{model['id']}/update")
    if preset == "paper":
        assert "cannot be updated" in refusal(answer, 409)
        return
    run_jobs(client.app.state.service)
    child = ok(client.get(f"/models/{ok(answer, 202)['id']}"))
    assert (child["status"], child["lineage"]["parent_id"]) == ("ready", model["id"])
    assert child["metrics"]["auc_roc"] > 0.6
