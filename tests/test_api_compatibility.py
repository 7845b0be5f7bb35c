"""Programs written for an earlier version's API keep working. Never edit a recorded document."""

import copy
import json

from tests.support.openapi import FIXTURES, breaches, current_document

RECORDED = [json.loads(file.read_text()) for file in sorted(FIXTURES.glob("openapi-*.json"))]


def test_nothing_has_gone_and_nothing_more_is_required():
    current = current_document()
    assert RECORDED
    for document in RECORDED:
        assert breaches(document, current) == []


def test_each_kind_of_breach_is_seen():
    old = RECORDED[0]
    new = copy.deepcopy(old)
    paths, schemas = new["paths"], new["components"]["schemas"]
    del paths["/spend"]["get"]
    paths["/datasets"]["get"]["parameters"].pop()
    paths["/models"]["get"]["parameters"][0]["required"] = True
    del schemas["ModelInfo"]["properties"]["promotion"]
    schemas["ModelInfo"]["properties"]["status"]["enum"].remove("queued")
    schemas["ModelInfo"]["properties"]["version"]["type"] = "string"
    schemas["Dataset"]["required"].remove("rows")
    schemas["AttributionRequest"]["required"] = ["include"]
    assert set(breaches(old, new)) >= {
        "gone: GET /spend",
        "gone: GET /datasets query:limit",
        "now required: GET /models query:dataset",
        "gone: GET /models/{id} 200 application/json promotion",
        "gone: GET /models/{id} 200 application/json status =queued",
        "gone: GET /models/{id} 200 application/json version <integer>",
        "no longer always there: GET /datasets/{name} 200 application/json rows",
        "now required: POST /attribute body application/json include",
    }


def test_additions_are_no_breach():
    old = RECORDED[0]
    new = copy.deepcopy(old)
    new["paths"]["/new"] = new["paths"]["/attribute"]
    extra = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    new["components"]["schemas"]["AttributionRequest"]["properties"]["extra"] = extra
    assert breaches(old, new) == []
