"""Works on a database directly, with no server."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from swanpath.domain.errors import NotFound
from swanpath.domain.training import UNFINISHED
from swanpath.runtime.process import collect_less_often, scratch_folder
from swanpath.runtime.settings import Settings
from swanpath.schemas.imports import ImportInfo, ImportOptions, Preview
from swanpath.services import background, imports
from swanpath.services.service import Service

_POLL_SECONDS = 0.25


class Local:
    def __init__(self, service: Service, dataset: str) -> None:
        self._service, self._dataset = service, dataset
        collect_less_often()

    def preview(self, path: Path, options: ImportOptions) -> Preview:
        with path.open("rb") as file:
            return imports.preview(self._service, self._dataset, file, options)

    def import_file(
        self, path: Path, options: ImportOptions, on_progress: Callable[[float], None]
    ) -> ImportInfo:
        """Ctrl-C takes an unfinished import back."""
        service, ended = self._service, threading.Event()
        with path.open("rb") as file:
            import_id = imports.start(service, self._dataset, file, options).id

        def watch() -> None:
            with suppress(NotFound):
                while not ended.wait(_POLL_SECONDS):
                    on_progress(imports.get(service, import_id).progress)

        threading.Thread(target=watch, daemon=True).start()
        try:
            background.work_off(service, self._dataset)
        except KeyboardInterrupt:
            if imports.get(service, import_id).status in UNFINISHED:
                imports.delete(service, import_id)
            raise
        finally:
            ended.set()
        return imports.get(service, import_id)


@contextmanager
def scratch_service() -> Iterator[Service]:
    """On a database that is deleted afterwards."""
    with scratch_folder() as home:
        service = Service(Settings(home=home, database_url=None, broker_url=None, api_keys=[]))
        try:
            yield service
        finally:
            service.stop()
