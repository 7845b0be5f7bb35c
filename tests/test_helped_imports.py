"""Imports whose batches a helper stores, in this process, so that a test decides who does what."""

import pytest

from swanpath.jobs import shares
from swanpath.storage import tables
from swanpath.storage.parcels import Kind, Parcels
from swanpath.tasks import batches, staging
from tests.support.api import count_rows, count_stored, ok, run_jobs, shrink_store, sqlite_only
from tests.support.events import as_csv, busy_log, post, touch
from tests.support.files import attempt, imported, start_import, stored, warned

TOLD = ("rows", "events", "journeys", "conversions", "warnings", "rejected", "rejected_rows")
LOG = as_csv(*busy_log())
FILES = {
    "events": LOG,
    "linked": as_csv(
        *(touch("A", n, f"u{n % 9}" if n % 3 else "", device_id=f"d{n % 14}") for n in range(40))
    ),
    "paths": "path,conversions,nulls\n" + "".join(f"A > C{n},{n % 3},2\n" for n in range(20)),
    "touches": "journey_id,channel,converted,value\n"
    + "".join(f"j{n // 2},C{n % 3},1,{n // 2 if n % 10 else 99}\n" for n in range(30)),
}


@pytest.fixture
def small(monkeypatch):
    shrink_store(monkeypatch)


def let_a_helper_go_first(service, monkeypatch):
    """Returns a list of the kinds of job that have since prepared a batch."""
    prefetched, prepared, kinds = batches.prefetched, batches._prepared, []

    def after_a_helper(items):
        run_jobs(service, most=1)
        return prefetched(items)

    def noted(job, *arguments):
        kinds.append(job.claim.kind)
        return prepared(job, *arguments)

    monkeypatch.setattr(batches, "prefetched", after_a_helper)
    monkeypatch.setattr(batches, "_prepared", noted)
    return kinds


def result(client, data, dataset):
    done = imported(client, data, dataset=dataset, on_error="skip")
    in_order = ok(client.get("/journeys", params={"dataset": dataset, "limit": 1000}))["items"]
    return {name: done[name] for name in TOLD}, in_order


@sqlite_only
@pytest.mark.parametrize("name", FILES)
def test_a_helper_changes_no_result(client, service, small, monkeypatch, name):
    alone = result(client, FILES[name], "alone")
    kinds, write_index = let_a_helper_go_first(service, monkeypatch), staging.Staging.write_index
    # This one judges the partitions before the orders that they share have been joined.
    monkeypatch.setattr(
        staging.Staging, "write_index", lambda self: (run_jobs(service, most=1), write_index(self))
    )
    assert result(client, FILES[name], "helped") == alone
    assert set(kinds) == {"help-import"}
    assert count_rows(service, tables.UploadChunkRow) == 0


@sqlite_only
def test_batches_find_what_one_would(client, monkeypatch):
    whole = result(client, LOG, "whole")[0]
    shrink_store(monkeypatch)
    cut = result(client, LOG, "cut")[0]
    assert all(warned(whole, text) for text in ("Duplicate rows", "same time", "letter case"))
    assert sorted(cut.pop("warnings")) == sorted(whole.pop("warnings"))
    assert (cut, stored(client, "cut")) == (whole, stored(client, "whole"))


@pytest.mark.parametrize("has_stored", [False, True])
def test_a_batch_is_stored_once_wherever_its_helper_dies(
    client, service, small, monkeypatch, has_stored
):
    alone, rows = result(client, LOG, "alone"), count_stored(service)[1]
    kinds, mark_done, put = (
        let_a_helper_go_first(service, monkeypatch),
        shares.mark_done,
        Parcels.put,
    )

    def die_before_saying_so(session, held, number):
        assert not held.parent_pk or len(kinds) < 3
        mark_done(session, held, number)

    def die_while_storing(self, session, batch, kind, data):
        assert kind != Kind.OUTCOME or len(kinds) < 3
        put(self, session, batch, kind, data)

    if has_stored:
        monkeypatch.setattr(shares, "mark_done", die_before_saying_so)
    else:
        monkeypatch.setattr(Parcels, "put", die_while_storing)
    assert result(client, LOG, "helped") == alone
    assert kinds.count("help-import") == 3
    assert count_stored(service)[1] == 2 * rows


@sqlite_only
def test_a_second_attempt_takes_nothing_from_the_first(client, service, small, monkeypatch):
    alone, add, crashes = result(client, LOG, "alone"), staging.Staging.add, [OSError("once")]

    def unreliable(*arguments):
        if crashes:
            raise crashes.pop()
        add(*arguments)

    let_a_helper_go_first(service, monkeypatch)
    monkeypatch.setattr(staging.Staging, "add", unreliable)
    assert (result(client, LOG, "helped"), crashes) == (alone, [])


@sqlite_only
def test_an_import_fails_when_it_cannot_send_a_batch(client, service, small, monkeypatch):
    def refuse(*_):
        raise OSError("no room")

    let_a_helper_go_first(service, monkeypatch)
    monkeypatch.setattr(Parcels, "put", refuse)
    assert "no room" in attempt(client, LOG)["error"]
    assert (stored(client), count_rows(service, tables.UploadChunkRow)) == ([], 0)


@sqlite_only
def test_an_erasure_deletes_the_parcels_of_a_failed_import(client, service, small, monkeypatch):
    let_a_helper_go_first(service, monkeypatch)
    start_import(client, FILES["touches"])
    run_jobs(service, most=1)
    assert count_rows(service, tables.UploadChunkRow) > 1
    ok(client.delete("/users/anyone"))
    assert count_rows(service, tables.UploadChunkRow) == 0


@sqlite_only
def test_batches_can_go_between_people_who_were_posted_before_and_meanwhile(
    client, service, small, monkeypatch
):
    """Folding puts both into one partition, which then spans the batches' slots."""
    early, late = ([touch("P", 1, f"{name}{n}") for n in range(4)] for name in ("early", "late"))
    post(client, *early, *late, dataset="after")
    imported(client, LOG, dataset="after")
    post(client, *early)
    store_all = batches.store_all

    def after_a_fold(job, *arguments):
        post(client, *late)
        staging.fold_loose(job)
        store_all(job, *arguments)

    monkeypatch.setattr(batches, "store_all", after_a_fold)
    imported(client, LOG)
    for name in ("default", "after"):
        post(client, touch("Again", 2, "late3"), dataset=name)
    assert stored(client) == stored(client, "after")
