"""What the use cases share for as long as the server runs."""

from functools import lru_cache

from swanpath.jobs.dispatcher import Dispatcher
from swanpath.model.ensemble import Model, prepare_device
from swanpath.runtime.settings import Settings
from swanpath.services.keys import Keyring
from swanpath.services.monitor import Monitor
from swanpath.storage import artifacts, models
from swanpath.storage.database import Database
from swanpath.storage.migrate import migrate

_MODELS_IN_MEMORY = 8


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        migrate(self.database)
        self.keyring = Keyring(self.database, settings.api_keys)
        self.dispatcher = Dispatcher(self.database, settings)
        self.monitor = Monitor(self.database, self.dispatcher.broker)
        self._device = prepare_device(settings.device)
        # A ready model never changes and its id is never reused, so an entry cannot go stale.
        self.load_model = lru_cache(_MODELS_IN_MEMORY)(self._load_model)

    def start(self) -> None:
        self.dispatcher.start()

    def stop(self) -> None:
        self.dispatcher.stop()
        self.database.close()

    def _load_model(self, model_id: str) -> Model:
        with self.database.read() as session:
            return artifacts.load_model(session, models.get(session, model_id), self._device)
