import csv
import io
import json
from functools import partial

import polars as pl
import pytest

from swanpath.services import exports
from tests.support.api import refusal, send, sqlite_only, train
from tests.support.data import START, market, path, timed
from tests.support.events import order, post, touch
from tests.support.files import imported, stored
from tests.support.reports import METHODS

READERS = {
    "csv": pl.read_csv,
    "jsonl": partial(pl.read_ndjson, infer_schema_length=None),
    "parquet": pl.read_parquet,
}


def download(client, what, **params):
    response = client.get(f"/exports/{what}", params=params)
    assert response.status_code == 200, response.text
    return response.content


@pytest.mark.parametrize("kind", READERS)
def test_exported_journeys_import_as_they_were(client, monkeypatch, kind):
    monkeypatch.setattr(exports, "JOURNEYS_AT_ONCE", 2)
    detailed = {
        "channel": 'Vidéo, "long"\nform',
        "time": START + 0.25,
        "campaign": "NA",
        "cost": 1.125,
    }
    detailed["features"] = {"device": "phone", "seconds": 3}
    send(
        client,
        [
            {"id": "007", "user_id": "u", "touchpoints": [detailed], "context": {"tier": "gold"}},
            timed("A", "B", "A", id="late touch", converted_at=START + 3600, value=9.5),
            path("B", "A", "A", id="untimed", converted=True, count=2.5),
            path(id="unattributed", converted_at=START),
            path(id="undated", converted=True),
        ],
    )
    imported(client, download(client, "journeys", format=kind), dataset="copy")
    assert stored(client, "copy") == stored(client)


def test_text_that_starts_like_a_formula_stays_text_in_a_csv(client):
    touches = [{"channel": "=1+1", "campaign": "@x", "features": {"=f": "-2", "n": -2}}]
    send(client, [{"id": "+1", "touchpoints": touches, "converted": True}])
    for what, params in [("journeys", {}), ("credit", {"method": "linear"})]:
        (row,) = csv.DictReader(io.StringIO(download(client, what, **params).decode("utf-8-sig")))
        assert (row["journey_id"], row["channel"], row["campaign"]) == ("'+1", "'=1+1", "'@x")
        if what == "journeys":
            assert (row["features.=f"], row["features.n"]) == ("'-2", "-2.0")
    assert json.loads(download(client, "journeys", format="jsonl"))["id"] == "+1"


@sqlite_only
def test_credit_by_touch_adds_up_to_the_report(client, monkeypatch):
    monkeypatch.setattr(exports, "JOURNEYS_AT_ONCE", 500)
    send(
        client,
        [
            *market(1200),
            path(converted=True, value=7),
            path("weak", converted=True, count=3, value=2),
        ],
    )
    post(client, touch("weak", 0), touch("strong", 25), order(40))
    assert "POST /models" in refusal(client.get("/exports/credit"), 409)
    assert "markov" in refusal(client.get("/exports/credit?method=markov"))
    train(client)
    methods = [method for method in METHODS if method != "markov"]
    for method, kind in zip(methods, list(READERS) * 3, strict=True):
        report = client.get("/reports/attribution", params={"method": method}).json()
        rows = READERS[kind](download(client, "credit", method=method, format=kind))
        key = pl.col("channel").fill_null(pl.col("kind"))
        for figure in ("conversions", "value"):
            sums = {"baseline": 0} | dict(rows.group_by(key).agg(pl.col(figure).sum()).rows())
            expected = {row["key"]: row[figure] for row in report["rows"]}
            expected |= {part: report[part][figure] for part in ("baseline", "unattributed")}
            assert sums == pytest.approx(expected), method


def test_an_empty_dataset_gives_a_header_and_an_unknown_one_an_error(client):
    refusal(client.get("/exports/journeys"), 404)
    client.patch("/datasets/default", json={})
    for kind in ("csv", "parquet"):
        assert READERS[kind](download(client, "journeys", format=kind)).columns[0] == "journey_id"
        assert READERS[kind](download(client, "credit", format=kind, method="linear")).is_empty()
