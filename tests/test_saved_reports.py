"""Saved reports and their comparison; and what a model makes of kinds and of unseen channels."""

import io

import polars as pl
import pytest
from fastapi.testclient import TestClient

from benchmarks.views import with_useless_views
from swanpath.domain.journey import DAY
from swanpath.reports.changes import drift_warning
from swanpath.schemas.reports import Report
from swanpath.server.app import create_app
from swanpath.services.service import Service
from swanpath.simulate.shop import Shop
from tests.support.api import ok, refusal, run_jobs, sqlite_only, train
from tests.support.events import as_csv, order, post, touch
from tests.support.files import imported, warned
from tests.test_orders import change, report, rows

CAUSES = ("data", "model", "settings", "experiments")


def save(http, name, **query):
    return ok(http.post("/reports/saved", json={"name": name, **query}), 201)


def compared(http, name, **query):
    """The causes that changed, and the parts of each row's change. They must add up."""
    while (
        answer := http.get(f"/reports/saved/{name}/comparison", params=query)
    ).status_code == 202:
        pass
    answer, parts = ok(answer), {}
    for row in answer["rows"]:
        for one in (row["conversions"], row["value"]):
            assert sum(one[cause] for cause in CAUSES) == pytest.approx(
                one["after"] - one["before"]
            )
        own = row["conversions"]
        parts[row["key"] or row["line"]] = {c: own[c] for c in CAUSES if abs(own[c]) > 1e-9}
    return set(answer["changed"]), parts


def test_a_saved_report_never_changes_and_holds_no_one(client, service):
    imported(
        client, as_csv(touch("A", 1, "anna"), order(2, "anna"), touch("A", 1) | {"type": "anna"})
    )
    saved = client.post("/reports/saved", json={"name": "März", "method": "linear"})
    sheet = client.get("/reports/saved/März?format=csv").content
    assert b"were left out" in sheet
    assert b"anna" not in saved.content + sheet
    post(client, touch("B", 1.5, "anna"), touch("C", 1, "b"), order(3, "b"))
    change(client, lookback_days=7)
    ok(client.delete("/users/anna"))
    restarted = Service(service.settings)
    for http in (client, TestClient(create_app(restarted))):
        assert http.get("/reports/saved/März").content == saved.content
        assert http.get("/reports/saved/März?format=csv").content == sheet
    restarted.database.close()
    assert "never changes" in refusal(
        client.post("/reports/saved", json={"name": "März", "method": "linear"}), 409
    )
    assert [one["name"] for one in ok(client.get("/reports/saved"))["items"]] == ["März"]
    ok(client.delete("/reports/saved/März"), 204)
    refusal(client.get("/reports/saved/März"), 404)


def test_late_data_and_a_new_lookback_are_told_apart(client):
    post(client, touch("A", 1, "a"), touch("B", 12, "a"), order(13, "a"))
    save(client, "first", method="linear")
    changed, parts = compared(client, "first")
    assert not changed
    assert not any(parts.values())
    change(client, lookback_days=7)
    changed, parts = compared(client, "first")
    assert (changed, parts["A"], parts["B"]) == (
        {"settings"},
        {"settings": -0.5},
        {"settings": 0.5},
    )
    save(client, "second", method="linear")

    post(client, touch("B", 12, "b"), order(13, "b"))
    assert compared(client, "second")[1]["B"] == {"data": 1}
    changed, parts = compared(client, "first")
    assert changed == {"settings", "data"}
    assert (parts["A"], parts["B"]) == ({"settings": -0.5}, {"settings": 0.5, "data": 1})
    assert compared(client, "first", **{"with": "second"})[1]["B"] == {"settings": 0.5}


@sqlite_only
def test_a_goals_dataset_follows_the_others_currency_and_not_its_lookback(client, service):
    post(client, touch("A", 1))
    ok(client.patch("/datasets/leads", json={"events_of": "default", "goal": "lead"}))
    post(client, order(2, goal="lead", value=5, currency="EUR"))
    run_jobs(service)
    saved = client.post("/reports/saved?dataset=leads", json={"name": "a", "method": "linear"})
    assert ok(saved, 201)["report"]["currency"] == "EUR"
    change(client, lookback_days=7)
    assert compared(client, "a", dataset="leads")[0] == set()


@sqlite_only
def test_a_month_with_a_model(client, service):
    shop = Shop([], 6_000, seed=3)
    caused = shop.truth().caused
    best = max(caused, key=caused.get)
    imported(client, with_useless_views(shop.events(), best, seed=3).write_csv())
    aired = [{"date": f"2025-02-{n:02}", "channel": "TV", "cost": 100} for n in range(1, 29)]
    booked = {"date": "2025-12-01", "channel": "TV", "cost": 50_000}
    ok(client.put("/spend", json={"rows": [*aired, booked]}))
    first = train(client, members=4)["id"]

    by_kind = rows(report(client, "incremental", by="kind", channel=best))
    assert by_kind["impression"] < by_kind["click"] / 3
    effects = ok(client.get(f"/models/{first}/effects"))["channels"]
    assert {one["kind"] for one in effects if one["channel"] == best} == {"click", "impression"}
    plain = report(client, "incremental")
    listed = ok(client.get("/reports/orders", params={"key": best}))
    assert listed["total"]["conversions"] == pytest.approx(rows(plain)[best])
    one = ok(client.get(f"/orders/{listed['items'][0]['journey_id']}"))
    assert sum(t["share"] for t in one["touches"] if t["channel"] == best) == pytest.approx(
        listed["items"][0]["conversions"]
    )

    def audience(**query):
        return pl.read_csv(io.BytesIO(client.get("/exports/audience", params=query).content))

    clicked, viewed = (audience(channel=best, kind=kind) for kind in ("click", "impression"))
    assert clicked["user_id"].is_unique().all()
    assert clicked["chance"].is_between(0, 1).all()
    assert 0 <= viewed["added_chance"].mean() < clicked["added_chance"].mean() / 5
    change(client, lookbacks=[{"kind": "click", "days": 0.01}])
    brief = audience(channel=best, kind="click")["added_chance"].mean()
    assert 0 < brief < clicked["added_chance"].mean() / 10
    change(client, lookbacks=None)
    assert "choose from" in refusal(client.get("/exports/audience", params={"channel": best}))

    assert rows(plain, "measured")["TV"] is False
    assert rows(plain, "roas_interval")["TV"] is None
    assert warned(plain, "50,000.00 is on days outside the log's")
    save(client, "close")
    week = {"start": "2025-02-01", "end": "2025-02-07", "channels": ["TV"]}
    ok(
        client.post("/experiments", json=week | {"lift": {"conversions": 20, "standard_error": 4}}),
        201,
    )
    tested = report(client, "incremental")
    assert (rows(tested)["TV"], rows(tested, "evidence")["TV"]) == (pytest.approx(80), "experiment")
    sums = [tested[part]["conversions"] for part in ("baseline", "unattributed")]
    assert sum(rows(tested).values()) + sum(sums) == pytest.approx(tested["total"]["conversions"])
    changed, parts = compared(client, "close")
    assert (changed, parts["TV"]) == ({"experiments"}, {"experiments": pytest.approx(80)})
    assert "to 'TV'" in warned(ok(client.get("/reports/orders?part=baseline")), "experiments")
    assert warned(ok(client.get("/reports/orders?key=TV")), "shows 80 conversions")
    assert rows(report(client, "incremental", repeat_days=5), "measured")["TV"] is False

    def arms(converted):
        people = (
            (g, n < won) for g, won in (("treated", converted), ("holdout", 50)) for n in range(999)
        )
        file = "group,conversions\n" + "".join(f"{group},{won:d}\n" for group, won in people)
        ok(client.put(f"/experiments/{held['id']}/assignments", content=file))

    held = ok(client.post("/experiments", json=week | {"channels": [best]}), 201)
    arms(60)
    save(client, "first file")
    arms(90)
    changed, parts = compared(client, "first file")
    assert (changed, set(parts[best])) == ({"experiments"}, {"experiments"})
    ok(client.delete(f"/experiments/{held['id']}"), 204)
    ok(client.delete("/reports/saved/first file"), 204)
    saved = Report.model_validate(save(client, "tested")["report"])
    refunded = saved.model_copy(deep=True)
    refunded.rows[0].value = 0
    assert f"the value of {saved.rows[0].key!r} is now 0" in drift_warning("", saved, refunded)

    second = train(client, members=4, controls="other-journeys", epochs=1)["id"]
    ok(client.post(f"/models/{second}/activate"))
    changed, parts = compared(client, "tested")
    assert (changed, set(parts[best])) == ({"model"}, {"model"})
    of_model = parts[best]["model"]
    assert any(
        "'tested' has moved outside" in text for text in report(client, "incremental")["warnings"]
    )
    late = shop.events()["time"].max() - DAY
    post(client, order(0, "late") | {"time": late})
    changed, parts = compared(client, "close")
    assert changed == {"data", "model", "experiments"}
    assert parts["total"] == {"data": pytest.approx(1)}
    assert parts[best] == {"model": pytest.approx(of_model)}

    assert "saved report" in refusal(client.delete(f"/models/{first}"), 409)
    assert ok(client.post("/datasets/default/prune?keep=1"))["deleted"] == []
    ok(client.patch("/datasets/default", json={"lookback_days": 7}))
    run_jobs(service)
    assert any(
        "lookback of 30 days, which is now 7" in w
        for w in ok(client.get(f"/models/{second}"))["warnings"]
    )
