"""A database of schema 0001 and model format 1 must always open, and give the same answers.

Never write these fixtures again: a change that breaks this test needs a migration or a new format.
"""

import gzip
import json
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from swanpath.api.app import create_app
from swanpath.domain.settings import Settings
from swanpath.services.service import Service
from tests.support.api import ok

FIXTURES = Path(__file__).parent / "fixtures"


def assert_still_holds(recorded, answer):
    """Answers may gain fields, and warnings may be reworded."""
    if isinstance(recorded, dict):
        for name in recorded.keys() - {"warnings"}:
            assert_still_holds(recorded[name], answer[name])
    elif isinstance(recorded, list):
        for pair in zip(recorded, answer, strict=True):
            assert_still_holds(*pair)
    else:
        assert answer == pytest.approx(recorded, abs=1e-6)


def test_the_first_format_opens_with_the_same_answers(tmp_path):
    (tmp_path / "swanpath.db").write_bytes(
        gzip.decompress((FIXTURES / "format-1.db.gz").read_bytes())
    )
    client = TestClient(create_app(Service(Settings(home=tmp_path))))
    exchanges = json.loads((FIXTURES / "format-1.json").read_text())
    assert len(exchanges) > 5
    for exchange in exchanges:
        assert_still_holds(exchange["answer"], ok(client.request(**exchange["request"])))
