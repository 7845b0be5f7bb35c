"""Loading a simulated market, to try Swanpath on."""

import itertools
import json
import tempfile
from collections.abc import Collection

from swanpath.ingest.columns.mapping import Mapping
from swanpath.ingest.options import ImportOptions
from swanpath.ingest.outcome import ImportInfo
from swanpath.services import browsing, imports
from swanpath.services.service import Service
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market

FILENAME = "simulated-market.jsonl"
PEOPLE = 60_000


def load(service: Service) -> ImportInfo:
    """Always into a new dataset, so that simulated journeys never join real ones."""
    market = Market(MarketKind.ADDITIVE, PEOPLE, seed=0)
    with tempfile.TemporaryFile() as file:
        file.writelines(f"{json.dumps(journey)}\n".encode() for journey in market.journeys())
        name = free_name("demo", browsing.active_models(service))
        info = imports.start(service, name, file, ImportOptions(Mapping(), FILENAME))
    service.dispatcher.wake()
    return info


def free_name(stem: str, taken: Collection[str]) -> str:
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)
