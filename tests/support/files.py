"""Files for the tests, and steps that import them."""

import json
import tempfile
from pathlib import Path

from swanpath.ingest.reading import Destination, preview
from swanpath.schemas.imports import Mapping
from tests.support.api import ok, run_jobs

LOG = """\
user_id,time,type,channel,cost,value
007,2025-03-13T08:00:00Z,touch,Vidéo,0.5,
007,2025-03-14T08:30:00Z,touch,NA,1.25,
007,2025-03-14T21:30:00Z,conversion,,,1234.5
7,2025-03-02T08:00:00Z,touch,Search,2,
"""


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def read(data, destination=None, **mapping):
    """What an import makes of a small file, without a database."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "file")
        file.write_bytes(as_bytes(data))
        return preview(file, Path(folder), Mapping(**mapping), destination or Destination())


def journeys_in(data, **mapping):
    """As the API shows them, converters first. The file must be faultless."""
    result = read(data, **mapping)
    assert (result.error, result.rejected) == (None, [])
    return [journey.model_dump(mode="json") for journey in result.examples]


def paths(journeys):
    return [(" > ".join(t["channel"] for t in j["touchpoints"]), j["converted"]) for j in journeys]


def paths_in(data, **mapping):
    return paths(journeys_in(data, **mapping))


def bad_rows(data, **mapping):
    return {row.line: row.reason for row in read(data, **mapping).rejected}


def start_import(http, data, mapping=None, **params):
    params |= {"mapping": json.dumps(mapping)} if mapping else {}
    return ok(http.post("/imports", content=as_bytes(data), params=params), 202)["id"]


def attempt(client, data, mapping=None, **params):
    import_id = start_import(client, data, mapping, **params)
    run_jobs(client.app.state.service)
    return ok(client.get(f"/imports/{import_id}"))


def imported(client, data, mapping=None, **params):
    done = attempt(client, data, mapping, **params)
    assert (done["status"], done["progress"]) == ("ready", 1), done["error"]
    return done


def stored(http, dataset="default"):
    page = ok(http.get("/journeys", params={"dataset": dataset, "limit": 1000}))
    assert page["next_cursor"] is None
    return sorted(page["items"], key=lambda journey: journey["id"])


def stored_paths(http, dataset="default"):
    return sorted(paths(stored(http, dataset)))


def credit(http, method="linear", figure="conversions", **params):
    report = ok(http.get("/reports/attribution", params={"method": method, **params}))
    return {row["key"]: row[figure] for row in report["rows"]}


def warned(result, words):
    warnings = result["warnings"] if isinstance(result, dict) else result.warnings
    return next((warning for warning in warnings if words in warning), "")
