"""`swanpath demo` and `swanpath simulate`."""

import gzip
import io
import json
import signal
import socket
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

import polars as pl

from swanpath import formats
from swanpath.cli.connecting import connected, one_exit_code, temporary_database
from swanpath.cli.plans import usual_plan
from swanpath.cli.terminal import figure, print_table, progress_bar, say, span, warn
from swanpath.client import steps
from swanpath.client.connection import Connection
from swanpath.client.errors import require_ready
from swanpath.domain.errors import BadSetup, InvalidInput
from swanpath.jobs.registry import Priority
from swanpath.runtime.settings import Settings
from swanpath.schemas.reports import Report, Row
from swanpath.server.serving import in_background, listen
from swanpath.simulate.kinds import MarketKind, ShopTrait, WebShopTrait
from swanpath.simulate.market import Market
from swanpath.simulate.shop import Shop
from swanpath.simulate.webshop import WebShop, WebShopTruth

_USUAL_PORT = 8000
# Budgets that rise with the season mislead a naive regression, and regions help to see through it.
_DEMO_TRAITS = (WebShopTrait.SEASONAL, WebShopTrait.REGIONAL)
# About so many visit a web shop of size 1.
_PEOPLE_OF_A_YEAR = 400_000
_WHOLE = "z,.0f"
_Trait = TypeVar("_Trait", bound=StrEnum)


def run_demo(port: int | None, people: int, members: int, keep_serving: bool) -> None:
    # So that being stopped cleans up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    shop = WebShop(_DEMO_TRAITS, seed=0, size=people / _PEOPLE_OF_A_YEAR)
    with ExitStack() as stack:
        stack.enter_context(one_exit_code())
        settings = stack.enter_context(temporary_database())
        # With no key, unlike other commands' servers, so that a browser can open it.
        url = stack.enter_context(
            in_background(_listen(port, settings), settings, Priority.TRAINING)
        )
        api = stack.enter_context(connected(url, None))
        _store(api, shop.exports())
        with progress_bar(f"Fitting the mix model and training {members} members") as advance:
            model = api.call("POST", "/models", json={"members": members})
            require_ready(steps.finished(api, "/models/{}", model["id"], advance))
        with progress_bar("Giving credit"):
            answer = api.computed("/reports/attribution", {"method": "incremental,last-touch"})
        report = Report.model_validate(answer)
        _print_table(report, shop.truth())
        warn(report.warnings, apart=False)
        say(usual_plan(api)[0])
        if keep_serving:
            say(f"Open {url} in a browser. The API is described at /docs.")
            say("Ctrl-C stops the demo and deletes its data.")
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


def _store(api: Connection, tables: Mapping[str, pl.DataFrame]) -> None:
    files = {name: io.BytesIO(_as_csv(rows).encode()) for name, rows in tables.items()}
    for name in ("sessions", "orders"):
        with progress_bar(f"Importing a simulated web shop's {name}") as advance:
            query = {"filename": f"simulated-{name}.csv"}
            started = api.call("POST", "/imports", params=query, content=files[name])
            require_ready(steps.finished(api, "/imports/{}", started["id"], advance))
    steps.put_spend(api, files["spend"], None, None, "replace")
    steps.put_series(api, files["promotions"], {})


def _print_table(report: Report, truth: WebShopTruth) -> None:
    def cells(ours: Row, last: Row) -> list[str]:
        return [
            *(ours.key or "", figure(truth.caused.get(ours.key or ""), _WHOLE)),
            figure(ours.conversions, _WHOLE) if ours.measured else "not measured",
            *(span(ours.conversions_interval, _WHOLE), formats.verdict(ours)),
            figure(last.conversions if last.measured else None, _WHOLE),
        ]

    say(f"The orders that each channel caused, of {truth.orders:,} in a year")
    header = ["Channel", "Truth", "Incremental", "90% interval", "Evidence", "Last touch"]
    print_table(header, map(cells, report.rows, report.other_methods[0].rows), left=(0, 4))
    say("The simulator knows the truth of the paid channels. Swanpath saw only the shop's files.")


def write_shop(output: Path, traits: str, people: int, seed: int, as_exports: bool) -> None:
    shop = Shop(_traits(traits, ShopTrait, "--shop"), people, seed)
    if as_exports:
        _write_tables(output, shop.exports())
    else:
        _write(output, [shop.events().write_csv()])
    print(json.dumps(asdict(shop.truth()), indent=2))


def write_webshop(output: Path, traits: str, seed: int, days: int, size: float) -> None:
    shop = WebShop(_traits(traits, WebShopTrait, "--webshop"), seed, days, size)
    _write_tables(output, shop.exports())
    print(json.dumps(asdict(shop.truth()), indent=2))


def write_market(output: Path, kind: MarketKind, people: int, seed: int) -> None:
    market = Market(kind, people, seed)
    _write(output, (json.dumps(journey) + "\n" for journey in market.journeys()))
    print(json.dumps(asdict(market.truth()), indent=2))


def _traits(given: str, kind: type[_Trait], option: str) -> set[_Trait]:
    names = {name.strip() for name in given.split(",")} - {"plain"}
    if not names <= set(kind):
        raise InvalidInput(f"give plain, or some of {', '.join(kind)}", option)
    return {kind(name) for name in names}


def _write_tables(folder: Path, tables: Mapping[str, pl.DataFrame]) -> None:
    for name, rows in tables.items():
        _write(folder / f"{name}.csv", [_as_csv(rows)], in_new_folder=True)


def _as_csv(rows: pl.DataFrame) -> str:
    return rows.write_csv(datetime_format="%F %T")


def _write(output: Path, lines: Iterable[str], in_new_folder: bool = False) -> None:
    opener = gzip.open if output.suffix == ".gz" else open
    try:
        if in_new_folder:
            output.parent.mkdir(exist_ok=True)
        with opener(output, "xt", encoding="utf-8") as file:
            file.writelines(lines)
    except OSError as error:
        raise InvalidInput(f"Cannot write {output}: {error.strerror}") from error
