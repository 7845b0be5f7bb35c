"""Drives a server over HTTP."""

import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any

import httpx

from swanpath.domain.errors import SwanpathError
from swanpath.domain.training import UNFINISHED

_BATCH = 2_000
_POLL_SECONDS = 0.25


class Remote:
    def __init__(self, url: str, dataset: str = "default") -> None:
        # The server is on this machine, so a proxy from the environment would be wrong.
        self._http = httpx.Client(
            base_url=url, params={"dataset": dataset}, timeout=600, trust_env=False
        )

    def call(self, method: str, path: str, **options: Any) -> Any:
        response = self._http.request(method, path, **options)
        if response.is_error:
            raise SwanpathError(response.json()["detail"])
        return response.json()

    def send(
        self, journeys: Iterable[dict[str, Any]], on_sent: Callable[[int], None] = lambda _: None
    ) -> None:
        remaining = iter(journeys)
        while batch := list(itertools.islice(remaining, _BATCH)):
            self.call("POST", "/journeys", json={"journeys": batch})
            on_sent(len(batch))

    def report(self, **query: Any) -> Any:
        """Asks until the report is done. The server waits a while each time."""
        while "rows" not in (answer := self.call("GET", "/reports/attribution", params=query)):
            continue
        return answer

    def train(self, on_progress: Callable[[float], None] = lambda _: None, **config: Any) -> Any:
        """Returns the model once it is ready."""
        model = self.call("POST", "/models", json=config)
        while model["status"] in UNFINISHED:
            time.sleep(_POLL_SECONDS)
            model = self.call("GET", f"/models/{model['id']}")
            on_progress(model["progress"])
        if model["status"] != "ready":
            raise SwanpathError(model["error"] or "Training was cancelled.")
        return model
