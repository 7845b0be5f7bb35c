"""Large imports, bots, and expiring what is old."""

import random
import time

from swanpath.domain.journey import DAY
from swanpath.storage.tables import DatasetRow
from swanpath.tasks import expiring
from tests.support.api import (
    count_stored,
    ok,
    refusal,
    run_jobs,
    send,
    shrink_store,
    sqlite_only,
    stored_rows,
)
from tests.support.data import START, path
from tests.support.events import as_csv, order, post, touch
from tests.support.files import credit, imported, stored, stored_paths, warned
from tests.support.pages import visit


def change(http, dataset="default", **changes):
    ok(http.patch(f"/datasets/{dataset}", json=changes))
    run_jobs(http.app.state.service)


def keep_from(http, day):
    change(http, keep_days=(time.time() - START) / DAY - day)


def test_a_file_in_many_pieces_gives_what_posting_it_does(client, monkeypatch):
    """Ids, orders and devices are shared across the pieces, and with what is stored."""
    rng, log = random.Random(1), []
    for number in range(150):
        user, day = f"u{rng.randrange(40):02}", rng.uniform(0, 80)
        event = touch(rng.choice("AB"), day, user)
        if number % 4 == 0:
            event = order(day, user, order_id=f"o{rng.randrange(30)}", value=10)
            event |= {"type": "refund", "value": 3} if number % 5 == 0 else {}
        log.append(event | {"id": f"e{number}"})
    early = [*log[:12], touch("Replaced", 1, "u39", id="e99")]
    for name in ("posted", "file"):
        post(client, *early, dataset=name)
        links = {"links": [{"ids": {"account": "u01", "device": "u38"}}]}
        assert client.post("/links", json=links, params={"dataset": name}).is_success
    post(client, *log[10:], dataset="posted")
    shrink_store(monkeypatch)
    done = imported(client, as_csv(*log[10:]), dataset="file")
    assert stored(client, "file") == stored(client, "posted")
    assert warned(done, "Duplicate events").endswith(": 2.")
    assert warned(done, "another user or time").endswith(": 1.")


def test_bots_are_flagged_and_can_be_left_out(client, service):
    bot = [touch("B", n / 1000, "bot") for n in range(501)]
    person = [touch("P", n / 499, "busy") for n in range(600)]
    done = imported(client, as_csv(*bot, order(2, "bot"), *person, order(2, "busy")))
    assert ok(client.get("/datasets/default/bots"))["items"] == [{"user_id": "bot", "events": 502}]
    report = ok(client.get("/reports/attribution?method=linear"))
    assert "502 events count" in warned(report, "more touches than a person")
    assert "502" in visit(client, "settings").text
    change(client, leave_out_bots=True)
    assert (credit(client, "last-touch"), count_stored(service)[1]) == ({"P": 1}, 1103)
    assert warned(ok(client.get("/reports/attribution?method=linear")), "502 events are left out")
    ok(client.delete(f"/imports/{done['id']}"), 204)
    assert ok(client.get("/datasets/default"))["bots"] == 0
    post(client, *bot)
    assert (ok(client.get("/datasets/default"))["bots"], stored(client)) == (1, [])
    ok(client.delete("/users/bot"))
    assert ok(client.get("/datasets/default/bots"))["items"] == []


def test_old_journeys_go_whole_and_the_others_stay_as_they_are(client, service):
    refund = order(60, "ann", order_id="1", value=5) | {"type": "refund"}
    post(
        client,
        *(touch("Old", 0, "ann"), order(1, "ann", order_id="1", value=9), refund),
        *(touch("Kept", 40, "ann"), order(55, "ann", order_id="2", value=5)),
        order(2, None, ids={"account": "bob", "device": "phone"}, value=1),
        *(touch("Phone", 52, None, ids={"device": "phone"}), order(53, "bob")),
        touch("Gone", 3, None, ids={"account": "cy", "device": "tablet"}),
    )
    timed = [
        {"touchpoints": [{"channel": c, "time": START + d * DAY}]} for c, d in (("J", 9), ("K", 51))
    ]
    send(client, [*timed, path("Undated")])
    ok(client.patch("/datasets/goal", json={"events_of": "default"}))
    assert credit(client, "last-touch")["Old"] == 1
    before = stored(client)
    keep_from(client, 50)
    kept = [("K", False), ("Kept", True), ("Phone", True), ("Undated", False)]
    assert stored_paths(client) == kept
    assert all(journey in before for journey in stored(client))
    assert credit(client, "last-touch") == {"K": 0, "Kept": 1, "Phone": 1, "Undated": 0}
    assert len(stored(client, "goal")) == 2
    assert (count_stored(service)) == (2, 5)
    assert "has the events" in refusal(client.patch("/datasets/goal", json={"keep_days": 9}))

    with service.database.write() as session:
        dataset = session.get_one(DatasetRow, 1)
        dataset.keep_days, dataset.next_expiry_at = 1, 0
    expiring.start_due_expiries(service.database)
    run_jobs(service)
    assert len(stored_rows(service)) == 1


def test_rows_that_imports_replaced_are_reclaimed_once_they_cannot_be_undone(client, service):
    imported(client, as_csv(touch("Displaced", 0, "w")))
    imported(client, as_csv(touch("A", 0, cost=1), order(1)), mode="replace")
    again = imported(client, as_csv(touch("A", 0, cost=2), touch("B", 0, "v")))
    apart = imported(client, as_csv(touch("C", 0, "x")))
    before = stored(client)
    change(client, undo_days=1)
    assert count_stored(service)[1] == 6
    change(client, undo_days=0)
    assert (stored(client), count_stored(service)[1]) == (before, 4)
    assert "`undo_days`" in refusal(client.delete(f"/imports/{again['id']}"), 409)
    ok(client.delete(f"/imports/{apart['id']}"), 204)
    assert stored_paths(client) == [("A", True), ("B", False)]


@sqlite_only
def test_the_page_asks_before_it_deletes_old_journeys(client):
    post(client, touch("A", 0))
    url, asked = "/ui/settings/keeping?dataset=default", {"keep_days": "30"}
    assert "Tick the box" in client.post(url, data=asked).text
    assert ok(client.get("/datasets/default"))["keep_days"] is None
    client.post(url, data=asked | {"sure": "on"})
    assert ok(client.get("/datasets/default"))["keep_days"] == 30
