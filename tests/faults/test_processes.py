"""A server with several processes for requests."""

import re

import httpx
import psutil
import pytest

from tests.support.api import ok
from tests.support.files import LOG, start_import
from tests.support.installation import metric, wait_for_import
from tests.support.processes import Server, has_ended, wait_until

pytestmark = pytest.mark.slow


def test_they_share_a_port_are_replaced_and_end_with_their_parent(tmp_path):
    log, asked = tmp_path / "log", []

    def logged():
        return re.findall(r'"pid": (\d+), [^\n]*"route": "/datasets"', log.read_text())

    def answering():
        """A new connection each time, which any process may take."""
        asked.append(ok(httpx.get(f"{server.url}/datasets", trust_env=False)))
        # A request is counted and then logged, both after its answer.
        wait_until(lambda: len(logged()) == len(asked), "it is logged")
        return set(logged())

    with (
        log.open("ab") as file,
        Server(file, tmp_path, home=tmp_path, processes=2, workers=1) as server,
    ):
        first = psutil.Process(int(wait_until(answering, "one has answered").pop()))
        # Stopped, it leaves the port to the other.
        first.suspend()
        wait_until(lambda: len(answering()) == 2, "the other has answered")
        first.kill()
        with httpx.Client(base_url=server.url, trust_env=False) as http:
            counted = "swanpath_request_duration_seconds_count"
            assert metric(http, counted, route="/datasets") == len(asked)
            assert wait_for_import(http, start_import(http, LOG))["status"] == "ready"
        wait_until(lambda: len(answering()) == 3, "a new one has answered")
        children = server.children()
        server.popen.kill()
        wait_until(lambda: all(map(has_ended, children)), "no orphan is left")
