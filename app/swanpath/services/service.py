"""What the use cases share for as long as the server runs."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

from swanpath.credit.learned import Shares
from swanpath.credit.report.document import Report
from swanpath.credit.report.ledger import Ledger
from swanpath.credit.report.outlook import Outlook
from swanpath.credit.standings import Comparison
from swanpath.domain.settings import Settings
from swanpath.jobs.dispatcher import Dispatcher
from swanpath.learning.device import prepare_device
from swanpath.learning.model import Model
from swanpath.services.cache import Cache
from swanpath.services.keyring import Keyring
from swanpath.services.monitor import Monitor
from swanpath.storage import artifacts, models
from swanpath.storage.database import Database
from swanpath.storage.migrate import migrate

T = TypeVar("T")

_MODELS_IN_MEMORY = 8


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None


def page_of(keyed: list[tuple[int, T]], size: int) -> Page[T]:
    """`keyed` was asked for one item more than `size`, to learn whether a next page exists."""
    next_cursor = str(keyed[size - 1][0]) if len(keyed) > size else None
    return Page([item for _, item in keyed[:size]], next_cursor)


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
        self.ledgers: Cache[Ledger] = Cache(size=2)
        self.shares: Cache[Shares] = Cache(size=8)
        self.outlooks: Cache[Outlook | None] = Cache(size=4)
        self.comparisons: Cache[Comparison] = Cache(size=16)
        self.reports: Cache[Report] = Cache(size=64)

    def start(self) -> None:
        self.dispatcher.start()

    def stop(self) -> None:
        self.dispatcher.stop()
        self.database.close()

    def _load_model(self, model_id: str) -> Model:
        with self.database.read() as session:
            return artifacts.load_model(session, models.get(session, model_id), self._device)
