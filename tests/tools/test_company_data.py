"""Links, goals, spend files and syncs through the commands and the client."""

from pathlib import Path

import polars as pl

from swanpath.runtime.settings import Connection
from tests.support.events import order, touch


def test_links_and_goals(remote, own, request):
    name = request.node.name
    own.send_events([touch("a", 1, "d1"), order(2, "7", goal="lead"), order(3, "7")])
    assert own.send_links(pl.DataFrame({"account": [7], "device": ["d1"]})) == 1
    assert own.people("d1")[0]["user_id"] == "7"
    assert "account=7 device=d1" in remote("users", "show", "7", f"--dataset={name}").out
    made = remote("datasets", "set", "leads", f"--events-of={name}", "--goal=lead", "--json").json
    assert (made["journeys"], made["conversions"]) == (1, 1)
    assert (
        remote("users", "link", "account=7", "device=d1", "--undo", f"--dataset={name}").code == 0
    )
    assert own.links().select("id", "other_id", "undone").rows() == [("7", "d1", True)]
    assert "undone" in remote("users", "links", f"--dataset={name}").out
    assert remote("users", "link", "7", "d1").code == 2


def test_bots_and_expiry(remote, own, request):
    name = request.node.name
    own.send_events([touch("a", n / 1000, "bot") for n in range(501)])
    assert own.bots().rows() == [("bot", 501)]
    assert "501" in remote("datasets", "bots", name).out
    assert "1, left out" in remote("datasets", "set", name, "--leave-out-bots").out
    assert remote("datasets", "set", name, "--keep-days=30").code == 2
    made = remote("datasets", "set", name, "--keep-days=30", "--undo-days=0", "-y", "--json").json
    assert (made["keep_days"], made["undo_days"]) == (30, 0)


def test_spend_files_add_up_or_nothing_changes(remote, own, request):
    for name, cost in (("a", 1), ("b", 2), ("bad", "x")):
        Path(f"{name}.csv").write_text(f"date,channel,cost\n2025-01-01,tv,{cost}\n")
    dataset = f"--dataset={request.node.name}"
    assert remote("spend", "set", "a.csv", "b.csv", dataset).code == 0
    assert "bad.csv: line 2" in remote("spend", "set", "b.csv", "bad.csv", "--yes", dataset).err
    assert own.spend()["cost"].to_list() == [1, 2]


def test_syncs(remote, own, served, request, tmp_path, monkeypatch):
    monkeypatch.setitem(served.settings.connections, "lake", Connection(folder=str(tmp_path)))
    dataset = f"--dataset={request.node.name}"
    failed = remote("sync", "add", "lake", "--files=*.parquet", dataset)
    assert (failed.code, "no file of the folder fits" in failed.err, len(own.syncs())) == (
        5,
        True,
        0,
    )
    pl.DataFrame([touch("a", 1), order(2)]).write_parquet("log.parquet")
    sync = own.add_sync("lake", files="*.parquet")
    assert (sync["rows"], own.run_sync(sync["id"], from_start=True)["rows"]) == (2, 0)
    assert "New or changed events: 0" in remote("sync", "run", sync["id"]).out
    assert "reads events" in remote("sync", "list", dataset).out
    assert remote("sync", "connections", "--json").json == [
        {"name": "lake", "kind": "folder", "writable": False}
    ]
    assert remote("sync", "delete", sync["id"], "--yes").code == 0
