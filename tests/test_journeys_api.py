"""Journeys and datasets over HTTP, on both databases."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
from sqlalchemy import update

from swanpath.domain import limits
from swanpath.server.app import create_app
from swanpath.storage.tables import DatasetRow, FeatureRow, LoadRow, PieceRow
from tests.support.api import (
    count_rows,
    ok,
    refusal,
    run_jobs,
    send,
    serving,
    sqlite_only,
)
from tests.support.data import path, timed

JSON = {"content-type": "application/json"}


def touch(**fields):
    return {"touchpoints": [{"channel": "a", **fields}]}


def test_a_journey_comes_back_as_stored(client):
    late = {
        "channel": "vidéo 🎬",
        "time": "2025-03-01T11:30:00.25+02:00",
        "campaign": "007",
        "cost": 0.0,
        "kind": "click",
        "click_ids": {"gclid": "G-1"},
        "features": {"device": "mobile", "seconds": 12, "muted": True, "unknown": None},
    }
    sent = {
        "id": "j-1",
        "user_id": "u-7",
        "touchpoints": [late, {"channel": "NA", "time": 1740817800}],
        "context": {"age": 31.5},
        "converted_at": "2025-03-02T10:00:00Z",
        "value": 80.0,
    }
    assert ok(client.post("/journeys", json=sent), 201) == {
        "ids": ["j-1"],
        "created": 1,
        "updated": 0,
    }
    stored = ok(client.get("/journeys/j-1"))
    assert stored == sent | {
        "converted": True,
        "count": 1,
        "amounts": {},
        **dict.fromkeys(("order_id", "promo_code", "survey_answer")),
        "touchpoints": [
            {
                "kind": None,
                "click_ids": {},
                "channel": "NA",
                "time": "2025-03-01T08:30:00Z",
                "campaign": None,
                "cost": None,
                "features": {},
            },
            late
            | {
                "time": "2025-03-01T09:30:00.250000Z",
                "features": {"device": "mobile", "seconds": 12, "muted": "true"},
            },
        ],
    }
    assert send(client, [stored])["updated"] == 1
    assert ok(client.get("/journeys/j-1")) == stored


def test_touches_without_times_keep_their_order(client):
    send(client, [path("z", "a", "m", id="j")])
    assert [t["channel"] for t in ok(client.get("/journeys/j"))["touchpoints"]] == ["z", "a", "m"]


def test_an_id_may_hold_any_text(client):
    ids = ["a/b/", "/", "x y?#&", "line\nbreak\n", "'; DROP TABLE journeys; --", "🎬" * 512]
    send(client, [path("a", id=journey_id) for journey_id in ids])
    for journey_id in ids:
        url = f"/journeys/{quote(journey_id, safe='')}"
        assert ok(client.get(url))["id"] == journey_id
        ok(client.delete(url), 204)
        assert repr(journey_id) in refusal(client.get(url), 404)
        refusal(client.delete(url), 404)


def test_missing_ids_are_distinct_and_the_same_for_the_same_data(client):
    first = send(client, [path("a")] * 3)["ids"] + send(client, [path("a")])["ids"]
    assert len(set(first)) == 4
    assert send(client, [path("a")] * 4, dataset="copy")["ids"] == first


def test_the_same_id_replaces_within_its_dataset_only(client):
    send(client, [path("a", id="j", converted=True)])
    send(client, [path("other", id="j")], dataset="brand b")
    answer = send(client, [path("b", id="j", count=2.5), path("c", id="k", converted=True)])
    assert (answer["created"], answer["updated"]) == (1, 1)
    dataset = ok(client.get("/datasets/default"))
    assert (dataset["journeys"], dataset["conversions"], dataset["rows"]) == (3.5, 1, 2)
    assert ok(client.get("/journeys/j?dataset=brand b"))["touchpoints"][0]["channel"] == "other"


def test_a_full_batch_is_stored_and_paged_in_order(client):
    ids = send(client, [path("a")] * limits.JOURNEYS_PER_REQUEST)["ids"]
    listed, params = [], {"limit": 1000}
    while params.get("cursor", True):
        page = ok(client.get("/journeys", params=params))
        assert page["items"][0] == ok(client.get(f"/journeys/{page['items'][0]['id']}"))
        listed += [journey["id"] for journey in page["items"]]
        params["cursor"] = page["next_cursor"]
    assert listed == ids


BAD_JOURNEYS = [
    (touch(cost=float("nan")), "touchpoints[0].cost", "finite"),
    (touch(features={"x": float("nan")}), "touchpoints[0].features.x", "NaN"),
    (touch(features={"x": 10**400}), "touchpoints[0].features.x", "within"),
    (touch(features={"x": [1]}), "touchpoints[0].features.x", "string for a category"),
    (touch(time=float("nan")), "touchpoints[0].time", "NaN"),
    (touch(time="2025-03-01T09:30:00"), "touchpoints[0].time", "offset"),
    (touch(time="2025-02-30T09:30:00Z"), "touchpoints[0].time", "day"),
    (touch(time="20250301"), "touchpoints[0].time", "RFC 3339"),
    (touch(time=True), "touchpoints[0].time", "RFC 3339"),
    (touch(time=-1), "touchpoints[0].time", "before 1970"),
    (touch(time=time.time() * 1000), "touchpoints[0].time", "more than a day ahead"),
    (touch(channel=" "), "touchpoints[0].channel", "blank"),
    (touch(channel="a\0b"), "touchpoints[0].channel", "NUL"),
    (touch(channel="\ud800"), "touchpoints[0].channel", "unicode"),
    (path("a", context={"x": "\ud800"}), "context.x", "surrogate"),
    (path("a", value=float("inf")), "value", "finite"),
    (path("a", count=0), "count", "greater"),
    (path("a", converted="no"), "converted", "boolean"),
    (path("a", convertd=True), "convertd", "no such field"),
    (path("a", converted=False, converted_at=5), "converted", "converted_at is given"),
    (timed("a", converted_at=5), "converted_at", "before the first touch"),
    (path(*["a"] * (limits.TOUCHES_PER_JOURNEY + 1)), "touchpoints", "at most"),
    ({"id": "x"}, "touchpoints", "required"),
    (
        {"touchpoints": [{"channel": "a", "time": 5}, {"channel": "b"}]},
        "touchpoints[1].time",
        "every touch or to none",
    ),
    (
        {"touchpoints": [{"channel": "a", "features": {"x": x}} for x in (1, "1")]},
        "touchpoints[1].features.x",
        "a category here and a number at",
    ),
]


def test_bad_journeys_are_refused_by_field_and_nothing_is_stored(client):
    for bad, field, cause in BAD_JOURNEYS:
        for body, prefix in [(bad, ""), ({"journeys": [path("fine"), bad]}, "journeys[1].")]:
            response = client.post("/journeys", content=json.dumps(body), headers=JSON)
            assert refusal(response).startswith(f"{prefix}{field}: ")
            assert response.json()["errors"][0]["field"] == prefix + field
            assert cause in response.json()["errors"][0]["message"]
    assert ok(client.get("/datasets"))["items"] == []


def test_bad_requests_get_problem_documents(client):
    def post(content, headers=JSON):
        return client.post("/journeys", content=content, headers=headers)

    assert "not valid JSON at character 16" in refusal(post('{"touchpoints": '))
    assert "touchpoints[0].cost" in refusal(
        post('{"touchpoints": [{"channel": "a", "cost": 1e999}]}')
    )
    assert "body" in refusal(post("[]"))
    refusal(post('{"touchpoints": [], "context": {"\\ud800": 1}, "\\ud800": 1}'))
    assert "Content-Type" in refusal(post("{}", headers={}), 415)
    assert "depth" in refusal(post("[" * 100_000))
    assert "64 MiB" in refusal(post(b" " * (limits.BODY_BYTES + 1)), 413)
    assert "64 MiB" in refusal(post(iter([b" " * limits.BODY_BYTES, b" "])), 413)
    assert "journeys[0]" in refusal(client.post("/journeys", json={"journeys": [path(id="j")] * 2}))
    assert "dataset" in refusal(client.post("/journeys?dataset=a/b", json=path("a")))
    assert "NUL" in refusal(client.get("/journeys/a%00"))
    assert "cursor" in refusal(client.get("/journeys?cursor=x"))
    assert "POST /journeys" in refusal(client.get("/journeys?dataset=unknown"), 404)
    assert "/docs" in refusal(client.get("/nowhere"), 404)


def test_a_feature_keeps_its_kind_while_any_journey_has_it(client):
    send(client, [touch(features={"x": 1}) | {"id": name} for name in ("one", "two")])
    as_text = touch(features={"x": "a"})
    detail = refusal(client.post("/journeys", json={"journeys": [as_text | {"id": "one"}]}))
    assert "journeys[0].touchpoints[0].features.x" in detail
    assert "a number in the stored journey 'two'" in detail
    assert ok(client.get("/journeys/one"))["touchpoints"][0]["features"] == {"x": 1}

    send(client, [as_text], dataset="other")
    send(client, [path("a", context={"x": "context is apart"})])
    ok(client.delete("/journeys/two"), 204)
    send(client, [as_text | {"id": "one"}])
    refusal(client.post("/journeys", json=touch(features={"x": 1})))


def test_feature_names_are_limited_but_unused_ones_do_not_count(client):
    names = {f"f{n}": 1 for n in range(limits.FEATURES_PER_DATASET)}
    send(client, [path("a", id="wide", context=names)])
    assert "context.more" in refusal(client.post("/journeys", json=path("a", context={"more": 1})))
    ok(client.delete("/journeys/wide"), 204)
    send(client, [path("a", context={"more": 1})])


def test_a_dataset_can_be_changed(client):
    changed = ok(client.patch("/datasets/shop", json={"timezone": "America/Chicago"}))
    assert (changed["timezone"], changed["lookback_days"]) == ("America/Chicago", 30)
    assert ok(client.patch("/datasets/shop", json={"lookback_days": 7})) == changed | {
        "lookback_days": 7
    }
    assert "timezone" in refusal(client.patch("/datasets/shop", json={"timezone": "../etc"}))
    assert "no active model" in refusal(client.patch("/datasets/shop", json={"pinned": True}), 409)


def test_a_deleted_dataset_is_gone_at_once_and_its_rows_follow(client, service):
    send(client, [path("old", context={"x": 1})] * 4500)
    ok(client.delete("/datasets/default"), 204)
    refusal(client.get("/datasets/default"), 404)
    assert ok(client.get("/datasets"))["items"] == []
    send(client, [path("new", context={"x": "text"})])
    assert ok(client.get("/datasets/default"))["journeys"] == 1
    run_jobs(service)
    assert [count_rows(service, t) for t in (DatasetRow, LoadRow, PieceRow, FeatureRow)] == [1] * 4


def test_journeys_of_an_unpublished_source_are_invisible(client, service):
    send(client, [path("a", id="j")])
    with service.database.write() as session:
        session.execute(update(LoadRow).values(published=False))
        session.execute(update(DatasetRow).values(revision=DatasetRow.revision + 1))
    assert ok(client.get("/datasets/default"))["journeys"] == 0
    assert ok(client.get("/journeys"))["items"] == []
    refusal(client.get("/journeys/j"), 404)


def test_writers_at_once_lose_nothing(client):
    shared = [path("a", id=f"shared-{n}") for n in range(50)]

    def write(writer):
        return send(client, shared[:: 1 if writer % 2 else -1] + [path("b")] * 20)["created"]

    with ThreadPoolExecutor(16) as pool:
        created = sum(pool.map(write, range(16)))
    assert created == ok(client.get("/datasets/default"))["journeys"] == 50 + 16 * 20


@sqlite_only
def test_spend_does_not_change_the_ids_that_later_journeys_get(client):
    ids = {}
    for dataset, writes in (("plain", 0), ("with-spend", 2)):
        send(client, [path("A")], dataset=dataset)
        for _ in range(writes):
            ok(client.put("/spend", json={"rows": []}, params={"dataset": dataset}))
        ids[dataset] = send(client, [path("B"), path("B")], dataset=dataset)["ids"]
    assert ids["plain"] == ids["with-spend"]
    assert len(set(ids["plain"])) == 2


@sqlite_only
def test_other_requests_are_answered_while_a_large_body_is_parsed(service, monkeypatch):
    parsing, answered, loads = threading.Event(), threading.Event(), json.loads

    def slowly(text, **options):
        if len(text) > 200_000:
            parsing.set()
            assert answered.wait(30)
        return loads(text, **options)

    monkeypatch.setattr(json, "loads", slowly)
    with serving(create_app(service)) as url, ThreadPoolExecutor(1) as pool:
        http = httpx.Client(base_url=url, timeout=20, trust_env=False)
        sending = pool.submit(send, http, [path("A" * 200)] * 5000)
        assert parsing.wait(30)
        ok(http.get("/health"))
        answered.set()
        assert sending.result()["created"] == 5000
