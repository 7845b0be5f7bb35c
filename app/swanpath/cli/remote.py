"""Drives a server for `import`, `demo` and the benchmarks. Every failure is a SwanpathError."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from swanpath.client import steps
from swanpath.client.connection import Connection
from swanpath.client.errors import ClientError, require_ready
from swanpath.domain.errors import SwanpathError
from swanpath.schemas.imports import ImportInfo, ImportOptions, Preview


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise SwanpathError(str(error)) from None


class Remote:
    @_plain_errors()
    def __init__(self, url: str, dataset: str = "default", key: str | None = None) -> None:
        self._api = Connection(url, key, dataset)

    @_plain_errors()
    def call(
        self, method: str, path: str, params: dict[str, Any] | None = None, **options: Any
    ) -> Any:
        return self._api.call(method, path, params=params, **options)

    def preview(self, path: Path, options: ImportOptions) -> Preview:
        return Preview.model_validate(self._upload("/imports/preview", path, options))

    @_plain_errors()
    def import_file(
        self, path: Path, options: ImportOptions, on_progress: steps.Progress = None
    ) -> ImportInfo:
        started = self._upload("/imports", path, options)
        info = steps.finished(self._api, "/imports/{}", started["id"], on_progress)
        return ImportInfo.model_validate(info)

    @_plain_errors()
    def send(
        self, journeys: Iterable[dict[str, Any]], on_sent: Callable[[int], object] | None = None
    ) -> None:
        """`on_sent` is told how many have been stored so far."""
        steps.store(self._api, "journeys", journeys, on_sent)

    @_plain_errors()
    def report(self, **query: Any) -> Any:
        return self._api.computed("/reports/attribution", query)

    @_plain_errors()
    def train(self, on_progress: steps.Progress = None, **config: Any) -> Any:
        """Returns the model once it is ready."""
        started = self.call("POST", "/models", json=config)
        model = steps.finished(self._api, "/models/{}", started["id"], on_progress)
        require_ready(model)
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
