"""`swanpath sync`: events from a warehouse, and credit back to it."""

from typing import Annotated, Any

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected, why_it_failed
from swanpath.cli.terminal import confirm, done, moment, print_table, progress_bar, show, warn

app = typer.Typer(no_args_is_help=True, help="Read events from a warehouse, or write credit to it.")


@app.command()
def add(
    connection: Annotated[str, typer.Argument(help="One of SWANPATH_CONNECTIONS.")],
    query: Annotated[str | None, typer.Option(help="A SELECT that gives events.")] = None,
    watermark: Annotated[str | None, typer.Option(help="Its column that grows.")] = None,
    margin_hours: Annotated[float | None, typer.Option(help="Read again; 72 by default.")] = None,
    files: Annotated[str | None, typer.Option(help="A pattern of Parquet files.")] = None,
    mapping: Annotated[str | None, typer.Option(help="JSON, or a file of it.")] = None,
    on_error: options.OnError = "fail",
    table: Annotated[str | None, typer.Option(help="To write credit by touch to.")] = None,
    method: Annotated[str | None, typer.Option(help="Of that credit.")] = None,
    every_hours: Annotated[float | None, typer.Option(help="How often a server runs it.")] = None,
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Define a sync and run it. If that run fails, it is not kept."""
    from swanpath.cli import arguments
    from swanpath.client import steps
    from swanpath.schemas.syncs import SyncRequest

    asked = steps.chosen(
        connection=connection,
        query=query,
        watermark=watermark,
        margin_hours=margin_hours,
        files=files,
        mapping=mapping and arguments.parsed_json(mapping, "--mapping"),
        on_error=on_error,
        table=table,
        method=method,
        every_hours=every_hours,
    )
    arguments.checked(SyncRequest, **asked)
    with connected(url, key, dataset, jobs="import") as api, progress_bar("Syncing"):
        ended = steps.add_sync(api, asked)
    _print(ended, as_json)


@app.command()
def run(
    id: options.Id,
    from_start: Annotated[bool, typer.Option("--from-start", help="Read it all again.")] = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Run a sync now."""
    from swanpath.client import steps

    with connected(url, key, jobs="import") as api, progress_bar("Syncing"):
        ended = steps.synced(
            api, api.call("POST", "/syncs/{}/run", id, params={"from_start": from_start})
        )
    _print(ended, as_json)


@app.command("list")
def list_(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """The syncs, and how their latest runs ended."""

    def cells(one: Any) -> list[str]:
        does = f"writes {one['table']}" if one["table"] else "reads events"
        times = (moment(one[name]) or "" for name in ("finished_at", "next_run_at"))
        return [one["id"], one["connection"], does, *times, why_it_failed(one) or one["status"]]

    with connected(url, key, dataset) as api:
        syncs = list(api.items("/syncs"))
    header = ["id", "connection", "does", "last run", "next run", "status"]
    show(syncs, as_json, lambda _: print_table(header, map(cells, syncs), left=range(6)))


@app.command()
def connections(
    as_json: options.Json = False, url: options.Url = None, key: options.Key = None
) -> None:
    """The connections that the settings define."""
    with connected(url, key) as api:
        items = api.call("GET", "/connections")["items"]
    rows = ([one["name"], one["kind"], "yes" if one["writable"] else "no"] for one in items)
    show(items, as_json, lambda _: print_table(["name", "kind", "writable"], rows, left=range(3)))


@app.command()
def delete(
    id: options.Id,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Delete a sync. What it has read or written stays."""
    confirm(f"delete the sync {id}", yes)
    with connected(url, key) as api:
        api.call("DELETE", "/syncs/{}", id)
    done({"deleted": id}, as_json, f"Deleted {id}.")


def _print(sync: Any, as_json: bool) -> None:
    what = f"Rows written to {sync['table']}" if sync["table"] else "New or changed events"
    done(sync, as_json, f"Sync {sync['id']} is done. {what}: {sync['rows']:,}.")
    warn(sync["warnings"], apart=as_json)
