"""`swanpath demo` and `swanpath simulate`."""

import gzip
import json
import signal
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from swanpath.cli.connecting import connected, one_exit_code, temporary_database
from swanpath.cli.terminal import progress_bar, warn
from swanpath.client import steps
from swanpath.client.errors import require_ready
from swanpath.domain.errors import BadSetup, InvalidInput
from swanpath.jobs.registry import Priority
from swanpath.runtime.settings import Settings
from swanpath.server.serving import in_background, listen
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market, Truth

_USUAL_PORT = 8000


def run_demo(port: int | None, people: int, members: int, keep_serving: bool) -> None:
    # So that being stopped cleans up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(highlight=False)
    market = Market(MarketKind.ADDITIVE, people, seed=0)
    with ExitStack() as stack:
        stack.enter_context(one_exit_code())
        settings = stack.enter_context(temporary_database())
        # With no key, unlike other commands' servers, so that a browser can open it.
        url = stack.enter_context(
            in_background(_listen(port, settings), settings, Priority.TRAINING)
        )
        api = stack.enter_context(connected(url, None))
        with progress_bar(f"Sending {people:,} simulated journeys") as advance:
            steps.store(api, "journeys", market.journeys(), lambda sent: advance(sent / people))
        with progress_bar(f"Training {members} members") as advance:
            model = api.call("POST", "/models", json={"members": members})
            require_ready(steps.finished(api, "/models/{}", model["id"], advance))
        methods = {"method": "incremental,attention,markov,last-touch"}
        report = api.computed("/reports/attribution", methods)
        console.print(_channel_table(report, market.truth()))
        warn(report["warnings"], apart=False)
        if keep_serving:
            console.print(f"Open {url} in a browser. The API is described at /docs.")
            console.print("Ctrl-C stops the demo and deletes its data.")
            with suppress(KeyboardInterrupt):
                while True:
                    time.sleep(1)


def _listen(port: int | None, settings: Settings) -> socket.socket:
    """With no port it takes the usual one, or else any that is free."""
    try:
        return listen("127.0.0.1", _USUAL_PORT if port is None else port, settings)
    except BadSetup:
        if port is not None:
            raise
        return listen("127.0.0.1", 0, settings)


def _channel_table(report: dict[str, Any], truth: Truth) -> Table:
    sections = [report, *report["other_methods"]]
    table = Table("Channel", title="Conversions credited to each channel", box=None)
    for name in ("Truth", "Incremental", "90% interval", "Attention", "Markov", "Last touch"):
        table.add_column(name, justify="right")

    def add(name: str, true: float, estimates: list[dict[str, Any]]) -> None:
        ours, *others = (str(round(estimate["conversions"])) for estimate in estimates)
        low, high = map(round, estimates[0]["conversions_interval"])
        table.add_row(name, str(round(true)), ours, f"{low} to {high}", *others)

    for rows in zip(*(section["rows"] for section in sections), strict=True):
        add(rows[0]["key"], truth.channel_conversions[rows[0]["key"]], list(rows))
    table.add_section()
    add("no ad", truth.baseline_conversions, [section["baseline"] for section in sections])
    return table


def write_market(output: Path, kind: MarketKind, people: int, seed: int) -> None:
    market = Market(kind, people, seed)
    opener = gzip.open if output.suffix == ".gz" else open
    try:
        with opener(output, "xt", encoding="utf-8") as file:
            file.writelines(json.dumps(journey) + "\n" for journey in market.journeys())
    except OSError as error:
        raise InvalidInput(f"Cannot write {output}: {error.strerror}") from error
    print(json.dumps(asdict(market.truth()), indent=2))
