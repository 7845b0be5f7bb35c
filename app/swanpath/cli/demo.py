"""`swanpath demo`: the whole job on a simulated market."""

import signal
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from swanpath.cli.remote import Remote
from swanpath.cli.scratch import scratch_server
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market, Truth


def run_demo(port: int | None, people: int, members: int, keep_serving: bool) -> None:
    # So that being stopped cleans up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(highlight=False)
    market = Market(MarketKind.ADDITIVE, people, seed=0)
    journeys = list(market.journeys())
    with scratch_server(port) as url:
        remote = Remote(url)
        with Progress(console=console) as progress:
            loading = progress.add_task(f"Sending {people:,} simulated journeys", total=people)
            remote.send(journeys, lambda sent: progress.advance(loading, sent))
            training = progress.add_task(f"Training {members} members", total=1)
            remote.train(lambda done: progress.update(training, completed=done), members=members)
        converters = [journey["id"] for journey in journeys if journey["converted"]]
        asked = {"journey_ids": converters[:10_000], "include": ["incremental"]}
        results = remote.call("POST", "/attribute", json=asked)["results"]
        console.print(_channel_table(results, market.truth()))
        if keep_serving:
            console.print(f"Try the API at {url}/docs")
            console.print("Ctrl-C stops the demo and deletes its data.")
            with suppress(KeyboardInterrupt):
                while True:
                    time.sleep(1)


def _channel_table(results: list[dict[str, Any]], truth: Truth) -> Table:
    credit: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for result in results:
        credit["Last touch"][result["touchpoints"][-1]["channel"]] += 1
        for touch in result["touchpoints"]:
            credit["Attention"][touch["channel"]] += touch["attention_credit"]
            credit["Incremental"][touch["channel"]] += touch["incremental_credit"]
    credit["Truth"] = truth.channel_share
    table = Table("Channel", title="Share of the conversions that ads caused")
    for method in credit:
        table.add_column(method, justify="right")
    for channel in sorted(truth.channel_share, key=lambda name: -truth.channel_share[name]):
        table.add_row(channel, *(f"{c[channel] / sum(c.values()):.1%}" for c in credit.values()))
    return table
