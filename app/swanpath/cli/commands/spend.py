"""`swanpath spend`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from swanpath.cli import options, views
from swanpath.cli.connecting import connected
from swanpath.cli.failures import confirm
from swanpath.cli.output import done, show, warn

app = typer.Typer(no_args_is_help=True, help="The table of spend, for return on ad spend.")


@app.command("show")
def show_(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """The stored rows."""
    with connected(url, key, dataset) as api:
        show(api.call("GET", "/spend"), as_json, views.spend)


@app.command("set")
def set_(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="Of date, channel and cost.")
    ],
    dataset: options.Dataset = "default",
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Replace the table with a file's rows."""
    from swanpath.client import NotFound, steps

    with connected(url, key, dataset) as api, file.open("rb") as rows:
        with suppress(NotFound):
            if present := api.call("GET", "/spend")["rows"]:
                confirm(f"replace the {len(present):,} rows of spend of {dataset!r}", yes)
        stored = steps.put_spend(api, rows, date_order, decimal)
    done(stored, as_json, f"Rows of spend stored: {len(stored['rows']):,}.")
    warn(stored["warnings"], apart=as_json)


@app.command()
def clear(
    dataset: options.Dataset = "default",
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Delete the table. The costs of touches stay."""
    with connected(url, key, dataset) as api:
        present = api.call("GET", "/spend")["rows"]
        confirm(f"delete the {len(present):,} rows of spend of {dataset!r}", yes)
        done(api.call("PUT", "/spend", json={"rows": []}), as_json, "The spend table is empty.")
