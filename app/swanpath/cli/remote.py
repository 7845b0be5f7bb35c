"""Drives a server over HTTP."""

import itertools
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import httpx

from swanpath.domain.errors import SwanpathError
from swanpath.domain.training import UNFINISHED
from swanpath.ingest.options import ImportOptions
from swanpath.ingest.outcome import ImportInfo, Preview

_BATCH = 2_000
_POLL_SECONDS = 0.25


class Remote:
    def __init__(self, url: str, dataset: str = "default", key: str | None = None) -> None:
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {key}"} if key else None,
                timeout=600,
                # For a server on this machine, a proxy from the environment would be wrong.
                trust_env=httpx.URL(url).host not in ("127.0.0.1", "::1", "localhost"),
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise SwanpathError(f"The URL or the key cannot be used: {error}") from None
        self._dataset = dataset

    def call(
        self, method: str, path: str, params: dict[str, Any] | None = None, **options: Any
    ) -> Any:
        query = {"dataset": self._dataset} | (params or {})
        try:
            response = self._http.request(method, path, params=query, **options)
        except httpx.HTTPError as error:
            raise SwanpathError(f"No answer from {self._http.base_url}: {error}") from None
        if "json" not in response.headers.get("content-type", ""):
            raise SwanpathError(
                f"{self._http.base_url} answered {response.status_code}, and not as Swanpath does."
            )
        if response.is_error:
            raise SwanpathError(response.json().get("detail"))
        return response.json()

    def preview(self, path: Path, options: ImportOptions) -> Preview:
        return Preview.model_validate(self._upload("/imports/preview", path, options))

    def import_file(
        self,
        path: Path,
        options: ImportOptions,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> ImportInfo:
        info = self._upload("/imports", path, options)
        while info["status"] in UNFINISHED:
            time.sleep(_POLL_SECONDS)
            info = self.call("GET", f"/imports/{info['id']}")
            on_progress(info["progress"])
        return ImportInfo.model_validate(info)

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

    def _upload(self, route: str, path: Path, options: ImportOptions) -> Any:
        query = {
            "filename": options.filename or path.name,
            "mode": options.mode,
            "on_error": options.on_error,
        }
        query["mapping"] = options.mapping.model_dump_json(exclude_defaults=True)
        with path.open("rb") as file:
            return self.call("POST", route, query, content=file)
