"""`swanpath simulate`: writes a market's journeys, and prints its truth."""

import gzip
import json
from dataclasses import asdict
from pathlib import Path

from swanpath.domain.errors import InvalidInput
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market


def write_market(output: Path, kind: MarketKind, people: int, seed: int) -> None:
    market = Market(kind, people, seed)
    opener = gzip.open if output.suffix == ".gz" else open
    try:
        with opener(output, "xt", encoding="utf-8") as file:
            file.writelines(json.dumps(journey) + "\n" for journey in market.journeys())
    except OSError as error:
        raise InvalidInput(f"Cannot write {output}: {error.strerror}") from error
    print(json.dumps(asdict(market.truth()), indent=2))
