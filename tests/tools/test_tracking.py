"""Alarms, notes and the change log, from the client and the commands."""

from datetime import date

from tests.tools.conftest import ODD, SHOWN

MIDNIGHT = 1_735_689_600


def test_an_outage_is_found_marked_and_logged(own, remote, request):
    dataset = f"--dataset={request.node.name}"
    own.send_journeys(
        {"touchpoints": [{"channel": name, "time": MIDNIGHT + day * 86_400}], "count": 100}
        for day in range(40)
        for name in (ODD, "ads")
        if name == "ads" or not 20 <= day < 25
    )
    days = (date(2025, 1, 21), date(2025, 1, 25))
    assert own.alarms().select("channel", "first_day", "last_day").rows() == [(ODD, *days)]
    assert own.daily().filter(series="touches")["amount"].sum() == 7_500
    ran = remote("tracking", dataset, "--strict")
    assert ran.code
    assert SHOWN in ran.out

    note = own.add_note("Tags lost", *days, channel=ODD, outage=True)
    assert remote("tracking", dataset, "--strict").code == 0
    added = remote("notes", "add", ODD, "--from=2025-01-02", dataset, "--json").json
    assert SHOWN in remote("notes", "list", dataset).out
    assert remote("notes", "delete", added["id"]).code == 0
    assert own.notes()["id"].to_list() == [note["id"]]
    own.delete_note(note["id"])
    assert own.change_log()["action"].to_list()[:2] == ["outage.deleted", "note.deleted"]
    assert "SWANPATH_API_KEYS #1" in remote("log", dataset).out


def test_a_command_on_the_local_database_is_logged_as_such(swanpath, monkeypatch, tmp_path):
    monkeypatch.setenv("SWANPATH_HOME", str(tmp_path / "home"))
    assert swanpath("datasets", "set", "default", "--lookback-days=7").code == 0
    (entry,) = swanpath("log", "--json").json
    assert (entry["through"], entry["key_name"]) == ("local-command", None)
