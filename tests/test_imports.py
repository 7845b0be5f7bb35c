"""Imports into a dataset: what they store, replace and take back."""

import json

import pytest

from swanpath.domain import limits
from swanpath.jobs import queue
from swanpath.storage import imports, pieces, tables
from swanpath.tasks import staging
from tests.support.api import (
    count_rows,
    count_stored,
    ok,
    refusal,
    run_jobs,
    send,
    shrink_store,
)
from tests.support.data import path
from tests.support.events import as_csv, order, post, touch
from tests.support.files import (
    LOG,
    attempt,
    credit,
    imported,
    start_import,
    stored,
    stored_paths,
    warned,
)

ONE_A_ROW = "journey_id,channel,converted\n"


def undo(client, done):
    ok(client.delete(f"/imports/{done['id']}"), 204)
    refusal(client.get(f"/imports/{done['id']}"), 404)


def leftovers(service):
    """Ready-cut journeys, events, chunks of files and keys to check, once all jobs have run."""
    run_jobs(service)
    return *count_stored(service), *(
        count_rows(service, t) for t in (tables.UploadChunkRow, tables.RecheckRow)
    )


def test_a_path_table_with_repeat_marks_and_currency(client):
    text = "MCF Channel Grouping Path,Conversions,Conversion Value\r\n"
    text += 'Email->Direct × 3,4,"$1,200.00"\r\nPaid Search,2,$50.00\r\n'
    imported(client, text.encode("windows-1252"))
    assert credit(client) == {"Email": 1, "Direct": 3, "Paid Search": 2}
    assert credit(client, figure="value") == {"Email": 300, "Direct": 900, "Paid Search": 50}


def test_a_path_table_of_json_arrays_with_converters_only(client):
    text = """\
# ------
# Attribution paths, March
# ------

Primary channel group,Key events,Purchase revenue,Days to key event
"[""Paid Video"",""Email""]",3,90,4
"[""Email""]",1.5,30,NaN
"""
    assert imported(client, text)["understood"]["unused_columns"] == ["Days to key event"]
    assert credit(client) == {"Paid Video": 1.5, "Email": 3}
    assert credit(client, figure="value") == {"Paid Video": 45, "Email": 75}
    assert "no journeys that did not convert" in refusal(client.post("/models"))


def test_a_european_event_log(client):
    text = """\
\ufeffcookie;time;interaction;conversion;conversion_value;channel
k7;21.02.2025 10:00;impression;0;0;Vidéo

k7;22.02.2025 10:00;impression;0;0;Search
k7;22.02.2025 11:15;conversion;1;12,50;Search
k8;01.02.2025 10:00;impression;0;0;Search
"""
    done = imported(client, text)
    assert (done["rows"], done["journeys"], done["conversions"]) == (4, 2, 1)
    assert credit(client) == {"Vidéo": 0.5, "Search": 0.5}
    assert credit(client, figure="value") == {"Vidéo": 6.25, "Search": 6.25}


def test_sessions_with_a_repeated_and_a_broken_row(client, service):
    rows = [
        "Customer ID|Session|Timestamp|Marketing Channel|Revenue",
        "ann|1|2025-04-01 10:00:00|Display|",
        *["ann|2|2025-04-03 10:00:00|Email|80"] * 2,
        "bo|3|2025-04-03 11:00:00|Paid/",
        "Search|",
        "cy|4|2025-04-04 12:00:00|Email|",
    ]
    text = "\r\n".join(rows).replace("|", "\t")
    refused = attempt(client, text, filename="sessions.csv")
    assert (refused["status"], refused["error"][:7], refused["journeys"]) == (
        "failed",
        "line 5:",
        0,
    )
    assert leftovers(service) == (0, 0, 0, 0)

    done = imported(client, text, filename="sessions.csv", on_error="skip")
    assert [row["line"] for row in done["rejected"]] == [5, 6]
    assert "line 4" in warned(done, "Duplicate")
    assert credit(client, figure="value") == {"Display": 40, "Email": 40}
    assert (done["conversions"], {j["user_id"] for j in stored(client)}) == (1, {"ann", "cy"})


@pytest.mark.parametrize(
    "text",
    [
        LOG,
        ONE_A_ROW + "j,A,1\n",
        "path,conversions,nulls\nA > B,2,5\n",
        json.dumps([path("A"), path("A")]),
    ],
    ids=["events", "touches", "paths", "journeys"],
)
def test_the_same_file_twice_doubles_nothing_and_each_import_can_be_undone(client, service, text):
    first = imported(client, text)
    expected, totals = stored(client), ok(client.get("/datasets/default"))
    second = imported(client, text)
    assert (stored(client), ok(client.get("/datasets/default"))) == (expected, totals)
    assert warned(second, "stored")
    undo(client, first)
    assert stored(client) == expected
    undo(client, second)
    assert stored(client) == []
    assert leftovers(service) == (0, 0, 0, 0)


def test_exports_that_overlap_and_orders_in_a_file_of_their_own(client, service):
    orders = imported(client, "Order ID,Customer ID,Order Date,Total\n#1,u,2025-02-25,30\n")
    assert warned(orders, "no touch before them")
    imported(client, as_csv(touch("A", 0), touch("B", 1)))
    later = imported(client, as_csv(touch("B", 1, cost=2), touch("C", 2, cost=3)))
    assert warned(later, "Updated").endswith(": 1.")
    assert stored_paths(client) == [("A > B > C", True)]
    assert credit(client, figure="spend") == {"A": None, "B": 2, "C": 3}
    undo(client, later)
    assert credit(client, figure="spend") == {"A": None, "B": None}
    undo(client, orders)
    assert stored_paths(client) == [("A > B", False)]
    assert leftovers(service) == (0, 2, 0, 0)


def test_ids_that_are_row_numbers_are_pointed_out(client):
    imported(client, as_csv(touch("A", 0, "u", id=1)))
    assert warned(imported(client, as_csv(touch("B", 1, "v", id=1))), "row numbers")
    assert stored_paths(client) == [("B", False)]


def test_the_newest_journey_with_an_id_holds(client):
    send(client, [path("Posted", id="j"), path("Posted", id="k")])
    done = imported(client, ONE_A_ROW + "j,File,0\nk,File,0\nl,File,0\n")
    assert send(client, [path("Again", id="k")])["updated"] == 1
    ok(client.delete("/journeys/l"), 204)
    assert stored_paths(client) == [("Again", False), ("File", False)]
    assert ok(client.get("/journeys/j"))["touchpoints"][0]["channel"] == "File"
    undo(client, done)
    assert stored_paths(client) == [("Again", False), ("Posted", False)]


def test_an_import_cannot_change_a_stitched_journey(client):
    post(client, touch("A", 0))
    assert "stitched from events" in attempt(client, json.dumps(stored(client)))["error"]


def test_replace_swaps_the_dataset_at_once_and_can_be_undone(client, service):
    send(client, [path("Posted", id="j", context={"tier": "gold"})])
    post(client, touch("Old", 0))
    before = stored(client)
    assert attempt(client, "user,time,channel\nu,never,A\n", mode="replace")["status"] == "failed"
    text = as_csv(touch("New", 1, **{"context.tier": 1}))
    import_id = start_import(client, text, mode="replace")
    assert stored(client) == before
    run_jobs(service)
    assert stored_paths(client) == [("New", False)]

    undo(client, {"id": import_id})
    assert stored(client) == before
    assert "context.tier" in refusal(client.post("/journeys", json=path("A", context={"tier": 1})))


def test_undoing_a_replace_keeps_what_came_since_and_only_the_last_one_keeps_old_data(
    client, service
):
    first = imported(client, as_csv(touch("First", 0)))
    second = imported(client, as_csv(touch("Second", 1)), mode="replace")
    third = imported(client, as_csv(touch("Third", 2)), mode="replace")
    assert ok(client.get(f"/imports/{first['id']}"))["replaced"]
    assert leftovers(service) == (0, 2, 0, 0)
    post(client, order(3))
    undo(client, third)
    undo(client, first)
    assert "no longer kept" in refusal(client.delete(f"/imports/{second['id']}"), 409)
    assert stored_paths(client) == [("Second", True)]
    assert [one["mode"] for one in ok(client.get("/imports"))["items"]] == ["replace"]


def test_a_feature_keeps_its_kind_across_imports(client):
    send(client, [path("A", id="j", context={"tier": 1})])
    done = attempt(
        client,
        "journey_id,channel,converted,tier\nk,A,0,2\n",
        {"context": ["tier"], "categories": ["tier"]},
    )
    assert "stored journey 'j'" in done["error"]
    assert len(stored(client)) == 1


def test_events_that_arrive_during_an_import_are_stitched_with_it(client, monkeypatch):
    post(client, touch("Early", 0, "a"), touch("Gone", 0, "b", id="gone"))
    settle, seen = staging.Staging._settle, []

    def interrupted(*arguments):
        settle(*arguments)
        seen.append(stored_paths(client))
        post(client, order(5, "a"), touch("Live", 0, "d"))
        ok(client.delete("/events/gone"), 204)
        seen.append(stored_paths(client))

    monkeypatch.setattr(staging.Staging, "_settle", interrupted)
    imported(client, as_csv(*(touch("File", 1, user) for user in "abc")))
    assert seen == [[("Early", False), ("Gone", False)], [("Early", True), ("Live", False)]]
    assert stored_paths(client) == [
        ("Early > File", True),
        ("File", False),
        ("File", False),
        ("Live", False),
    ]


@pytest.mark.parametrize(("crashes", "status", "rows"), [(1, "ready", 4), (99, "failed", 0)])
def test_an_import_that_crashes_half_way_leaves_no_half(
    client, service, monkeypatch, crashes, status, rows
):
    append, calls = pieces._insert, []

    def unreliable(*arguments):
        calls.append(1)
        if len(calls) % 2 == 0 and len(calls) <= 2 * crashes:
            raise OSError("the disk is full")
        append(*arguments)

    shrink_store(monkeypatch)
    monkeypatch.setattr(pieces, "PARTITION_SIZE", 3)
    monkeypatch.setattr(pieces, "_insert", unreliable)
    done = attempt(client, ONE_A_ROW + "a,A,0\nb,A,0\nc,A,0\nd,A,1\n")
    assert (done["status"], len(stored(client))) == (status, rows)
    assert status == "ready" or "the disk is full" in done["error"]
    assert leftovers(service) == (rows, 0, 0, 0)


def test_a_file_that_was_not_stored_whole_is_not_imported(client, service, monkeypatch):
    chunks = imports.chunks
    monkeypatch.setattr(imports, "_CHUNK_BYTES", LOG.encode().index(b"\n7,"))
    monkeypatch.setattr(imports, "chunks", lambda *given: list(chunks(*given))[:1])
    assert "Send it again" in attempt(client, LOG)["error"]
    assert leftovers(service) == (0, 0, 0, 0)


def test_a_datasets_imports_run_in_order_and_can_be_stopped(client, service):
    ids = [start_import(client, ONE_A_ROW + f"j,{name},0\n") for name in "ABC"]
    assert len(queue.waiting(service.database, 9)) == 1
    assert ok(client.get("/datasets/default"))["changing"]
    undo(client, {"id": ids[2]})
    assert leftovers(service) == (2, 0, 0, 0)
    assert stored_paths(client) == [("B", False)]


def test_an_undo_waits_its_turn_behind_an_import(client, service):
    url = f"/imports/{imported(client, LOG)['id']}"
    start_import(client, "nothing of use")
    assert ok(client.delete(url), 202)["being_undone"]
    assert ok(client.delete(url), 202)["being_undone"]
    assert len(stored(client)) == 2
    assert leftovers(service) == (0, 0, 0, 0)
    refusal(client.get(url), 404)


def test_deleting_a_dataset_takes_its_events_and_imports(client, service):
    imported(client, LOG)
    imported(client, LOG, mode="replace")
    waiting = start_import(client, LOG)
    ok(client.delete("/datasets/default"), 204)
    refusal(client.get(f"/imports/{waiting}"), 404)
    assert leftovers(service) == (0, 0, 0, 0)
    assert count_rows(service, tables.LoadRow) == 0


def test_a_form_a_preview_and_bad_requests(client, service):
    form = {"files": {"file": ("log.csv", LOG.replace("user_id", "who"))}}
    assert "user_id" in ok(client.post("/imports/preview", **form))["error"]
    form["data"] = {"mapping": '{"columns": {"user_id": "who"}}'}
    preview = ok(client.post("/imports/preview", **form))
    assert (preview["understood"]["columns"]["user_id"], preview["journeys"]) == ("who", 2)
    assert ok(client.get("/datasets"))["items"] == []

    assert ok(client.post("/imports", **form), 202)["filename"] == "log.csv"
    run_jobs(service)
    assert stored(client) == preview["examples"]

    assert "empty" in refusal(client.post("/imports"))
    assert "one file" in refusal(client.post("/imports", **form | {"data": {"mode": "replace"}}))
    assert "mapping.colums" in refusal(client.post('/imports?mapping={"colums":{}}', content=LOG))
    assert "on_eror" in refusal(client.post("/imports?on_eror=skip", content=LOG))
    too_large = {"content-length": str(limits.FILE_BYTES + 1)}
    assert "4 GiB" in refusal(client.post("/imports", content=LOG, headers=too_large), 413)
    assert "nothing to import" in attempt(client, LOG.split("\n")[0])["error"]


def test_a_file_may_be_larger_than_other_bodies(client, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES", 10)
    assert imported(client, LOG)["rows"] == 4
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    assert "Gzip it" in refusal(client.post("/imports", content=iter([LOG.encode()])), 413)


def test_a_file_that_is_corrected_or_mapped_again_replaces_its_events(client):
    text = "user,date,channel,converted,net,tag\nu,2025-03-01,A,0,,x\nu,2025-03-02,B,1,50,x\n"
    imported(client, text)
    imported(client, text.replace("50", "45"), {"columns": {"value": "net", "campaign": "tag"}})
    assert credit(client, figure="value") == {"A": 22.5, "B": 22.5}


def test_an_export_that_begins_inside_a_visit_adds_no_touch(client):
    header = "user_pseudo_id,event_timestamp,event_name,source,medium\n"
    rows = [f"u,{1740000000 + 1200 * n},page_view,{',' if n else 'google,cpc'}\n" for n in range(4)]
    imported(client, header + "".join(rows))
    imported(client, header + rows[-1])
    assert stored_paths(client) == [("Paid Search", False)]


def test_a_file_may_not_leave_a_journey_or_a_path_half_replaced(client):
    header = "journey_id,date,channel,converted\n"
    imported(client, header + "j,2025-03-01,A,0\n")
    imported(client, header + "j,2025-03-01,A,0\nj,2025-03-02,B,0\n")
    assert "first touches" in attempt(client, header + "j,2025-03-02,B,1\n")["error"]
    imported(client, "path,conversions,nulls\nC,10,5\n")
    assert "mode=replace" in attempt(client, "path,conversions,nulls\nC,0,7\n")["error"]
    assert stored_paths(client) == [("A > B", False), ("C", False), ("C", True)]
