"""How quickly /attribute answers with 50 members, idle and while a model trains."""

import argparse
import http.client
import itertools
import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.criteo import read_journeys
from benchmarks.serving import Remote, Served, served
from benchmarks.training import Trained, known_at
from swanpath.attribution.attention import attend
from swanpath.columnar.table import tabulate
from swanpath.domain.training import TrainingConfig
from swanpath.model.ensemble import Networks
from swanpath.schemas.journeys import JourneyIn
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market

BATCH = 1_000
# Requests come one by one, as people's do. Without a gap they would crowd training off a core.
GAP_SECONDS = 0.01


def milliseconds(call: Callable[[], object], times: int, gap: float = 0) -> list[float]:
    spent = []
    for _ in range(times):
        time.sleep(gap)
        start = time.perf_counter()
        call()
        spent.append(1000 * (time.perf_counter() - start))
    return spent


def stacked_against_looped(sent: list[dict[str, Any]], asked: dict[str, Any]) -> None:
    """Time does not depend on what the weights are, so one member stands for all."""
    journeys = [JourneyIn(**journey).to_journey() for journey in (asked, *sent[:5_000])]
    one = TrainingConfig(members=1, epochs=1)
    trained, table = Trained.afresh(known_at(journeys, None), one), tabulate(journeys[:1])
    alone, members = trained.model.networks, TrainingConfig().members
    together = Networks(
        replace(one, members=members), alone.encoder, trained.weights[:1] * members, alone.device
    )

    def looped() -> None:
        # The journey is encoded once, and no attention is worked out: both favour the loop.
        (batch,) = alone.batches(table, 1)
        for _ in range(members):
            alone.members(batch)

    calls = (looped, partial(attend, together, table))
    rounds = [[np.median(milliseconds(call, 5)) for call in calls] for _ in range(20)]
    slow, fast = np.median(rounds, 0)
    print(f"looping {slow:.1f} ms, stacked {fast:.2f} ms: {slow / fast:.1f} times as fast")


def over_http(
    server: Served, sent: list[dict[str, Any]], asked: list[dict[str, Any]], while_training: bool
) -> None:
    remote = Remote(url := server.url)
    remote.send(sent)
    model = remote.train(epochs=1, members=TrainingConfig.members)
    connection = http.client.HTTPConnection(url.removeprefix("http://"))

    def asking(groups: list[list[dict[str, Any]]], **options: Any) -> Callable[[], None]:
        requests = ({"model_id": model["id"], "journeys": some, **options} for some in groups)
        bodies = itertools.cycle([json.dumps(request).encode() for request in requests])

        def ask() -> None:
            connection.request(
                "POST", "/attribute", next(bodies), {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            answer = response.read()
            assert response.status == 200, answer

        return ask

    def show(name: str, spent: list[float]) -> float:
        p5, median, p95 = np.percentile(spent, [5, 50, 95])
        print(f"{name}: median {median:.2f} ms, percentiles {p5:.2f} and {p95:.2f}", flush=True)
        return p95

    def health() -> None:
        connection.request("GET", "/health")
        connection.getresponse().read()

    singles = [[journey] for journey in asked]
    bare = asking(singles, include=[])
    calls = {"/health": health, "include: []": bare, "the default parts": asking(singles)}
    # In turns, so that all three meet the same load. The first round warms up.
    rounds = [[milliseconds(call, 25) for call in calls.values()] for _ in range(21)]
    spent_by_call = np.hstack(rounds[1:])
    for name, own in zip(calls, spent_by_call, strict=True):
        show(f"{name}, {np.median(own) / np.median(spent_by_call[0]):.1f} times /health", own)
    batches = asking([sent[n * BATCH : (n + 1) * BATCH] for n in range(10)], include=[])
    rates = 1000 * BATCH / np.array(milliseconds(batches, 30))
    print(f"batches: {np.median(rates):,.0f} journeys a second, and at best {rates.max():,.0f}")
    if not while_training:
        return

    idle = show("include: [], idle", milliseconds(bare, 500, GAP_SECONDS))
    training = f"/models/{remote.call('POST', '/models')['id']}"
    spent = []
    while remote.call("GET", training)["progress"] < 0.25:
        spent += milliseconds(bare, 100, GAP_SECONDS)
    busy = show("include: [], while a model trains", spent)
    print(f"training makes the 95th percentile {busy / idle:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--criteo", type=Path, help="by default, a simulated market")
    parser.add_argument("--idle", action="store_true", help="leave out the time while training")
    parser.add_argument("--journeys", type=int, default=50_000, help="of that market")
    options = parser.parse_args()
    sent = (
        read_journeys(options.criteo, split=1)
        if options.criteo
        else list(Market(MarketKind.ADDITIVE, options.journeys, seed=1).journeys())
    )
    asked = [journey for journey in sent if len(journey["touchpoints"]) == 6][:500]
    stacked_against_looped(sent, asked[0])
    with served() as server:
        over_http(server, sent, asked, not options.idle)


if __name__ == "__main__":
    main()
