"""Plans through the commands and the client."""

from pathlib import Path

import pytest

from swanpath.client import InvalidRequest, SwanpathWarning
from tests.tools.conftest import ODD, SHOWN


def test_the_commands(remote, model):
    plan = remote("plan", "make", f"--spend={ODD}=1", "--name=less", "--json").json
    assert (plan["name"], {row["key"]: row["spend"] for row in plan["rows"]}[ODD]) == ("less", 1)
    assert f"less on {SHOWN}" in remote("plan", "show", plan["id"]).out
    assert plan["id"] in remote("plan", "list").out
    assert SHOWN in remote("plan", "curves").out
    assert remote("plan", "make", "--min=strong").code == 2
    assert "is above its max" in remote("plan", "make", "--min=strong=2", "--max=strong=1").err
    assert "the bounds allow" in remote("plan", "make", "--budget=1").err
    assert [
        remote("plan", "export", plan["id"], f"p.{end}").code for end in ("html", "csv", "pdf")
    ] == [0, 0, 2]
    assert remote("report", "--html=r.html").code == 0
    assert ["The plan</h2>" in Path(name).read_text() for name in ("p.html", "r.html")] == [
        True,
        False,
    ]
    assert [remote("plan", "delete", plan["id"], "--yes").code for _ in "ab"] == [0, 3]


def test_the_client(served, model, tmp_path):
    with served.client() as client:
        with pytest.warns(SwanpathWarning):
            curves, plan = client.response_curves(), client.plan(goal="conversions")
        assert curves.filter(key="strong")["spend"].is_sorted()
        assert client.stored_plan(plan["id"]) == plan
        assert client.plans().select("id", "gain").row(0) == (plan["id"], plan["gain"])
        client.save_plan(plan["id"], tmp_path / "plan.csv")
        assert plan["headline"] in (tmp_path / "plan.csv").read_text()
        with pytest.raises(InvalidRequest) as refused:
            client.plan(budget=1)
        assert refused.value.code == "impossible-budget"
        client.delete_plan(plan["id"])
        assert plan["id"] not in client.plans()["id"]
