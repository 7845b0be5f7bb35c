"""How many journeys, and events, a second one client can post in batches."""

import argparse
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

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


def time_a_bot(http: httpx.Client, events: int) -> None:
    """One more event for a user who has so many, and meanwhile for someone in another dataset."""

    def post(user: str, numbers: range, dataset: str = "bots") -> float:
        sent = [
            {"user_id": user, "type": "touch", "time": 1.7e9 + n, "channel": "A"} for n in numbers
        ]
        start = time.perf_counter()
        http.post("/events", json={"events": sent}, params={"dataset": dataset}).raise_for_status()
        return 1000 * (time.perf_counter() - start)

    for first in range(0, events, 10_000):
        post("bot", range(first, first + 10_000))
    ones = [range(n, n + 1) for n in range(events, events + 30)]
    for user in ("bot", "person"):
        print(f"one more event for the {user}: {median(post(user, one) for one in ones):.0f} ms")
    with ThreadPoolExecutor(6) as pool:
        at_once = [
            pool.submit(post, "bot", range(n, n + 1)) for n in range(2 * events, 2 * events + 6)
        ]
        slowest = max(post("person", one, "other") for one in ones)
    longest = max(one.result() for one in at_once)
    print(f"six at once: {longest:.0f} ms; another dataset's write: {slowest:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journeys", type=int, default=100_000)
    parser.add_argument("--postgres", help="the URL of a server on which to make a database")
    parser.add_argument("--bot", type=int, default=200_000, help="the events of the busiest user")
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
        time_a_bot(http, options.bot)


if __name__ == "__main__":
    main()
