"""How many journeys, and events, a second one client can post in batches."""

import argparse
import itertools
import json
import time

import httpx

from benchmarks.serving import served
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market


def as_events(journeys: list[dict]) -> list[dict]:
    events = []
    for journey in journeys:
        own = {"user_id": journey["id"]}
        events += [own | {"type": "touch"} | touch for touch in journey["touchpoints"]]
        if journey.get("converted"):
            events.append(own | {"type": "conversion", "time": events[-1]["time"] + 60})
    return events


def post_all(http: httpx.Client, what: str, items: list[dict], batch: int) -> float:
    """The bodies are made beforehand, since the client shares the server's cores."""
    bodies = [json.dumps({what: items[at : at + batch]}) for at in range(0, len(items), batch)]
    start = time.perf_counter()
    for body in bodies:
        response = http.post(f"/{what}", content=body, params={"dataset": f"{what}-{batch}"})
        response.raise_for_status()
    return len(items) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journeys", type=int, default=100_000)
    parser.add_argument("--postgres", help="the URL of a server on which to make a database")
    options = parser.parse_args()
    journeys = list(Market(MarketKind.ADDITIVE, options.journeys, seed=0).journeys())
    touches = sum(len(journey["touchpoints"]) for journey in journeys)
    print(f"{len(journeys):,} journeys of {touches / len(journeys):.1f} touches on average")
    sent = {"journeys": journeys, "events": as_events(journeys)[: options.journeys]}
    with served(options.postgres) as server:
        headers = {"content-type": "application/json"}
        http = httpx.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False)
        for (what, items), batch in itertools.product(sent.items(), (1_000, 10_000)):
            rate = post_all(http, what, items, batch)
            print(f"batches of {batch:,}: {rate:,.0f} {what} a second", flush=True)


if __name__ == "__main__":
    main()
