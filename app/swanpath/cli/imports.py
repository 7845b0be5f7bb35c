"""`swanpath import` and `swanpath imports`."""

from typing import Annotated, Any, Literal

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected
from swanpath.cli.terminal import (
    confirm,
    count,
    done,
    moment,
    print_fields,
    print_table,
    progress_bar,
    say,
    show,
    warn,
)

app = typer.Typer(no_args_is_help=True, help="List and undo imports.")

Id = Annotated[str, typer.Argument(metavar="ID")]


def import_(
    files: options.Files,
    dataset: options.Dataset = "default",
    mode: Annotated[
        Literal["append", "replace"], typer.Option(help="replace swaps the whole dataset at once.")
    ] = "append",
    preview: Annotated[
        bool, typer.Option("--preview", help="Show what is understood; store nothing.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each result as a line of JSON.")
    ] = False,
    url: options.Url = None,
    key: options.Key = None,
    mapping: options.Mappings = None,
    on_error: options.OnError = "fail",
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
    timezone: options.TimeZone = None,
) -> None:
    """Store events, journeys or path tables from files."""
    from swanpath.cli import arguments, importing
    from swanpath.schemas.imports import ImportOptions, Mapping

    mapped = arguments.with_mappings(
        files, mapping, date_order=date_order, decimal=decimal, timezone=timezone
    )
    target = importing.target_of(url, key, arguments.dataset_name(dataset))
    run = importing.preview_files if preview else importing.import_files
    run(target, mapped, ImportOptions(Mapping(), mode=mode, on_error=on_error), as_json)


@app.command("list")
def list_(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """A dataset's imports, the newest first."""
    with connected(url, key, dataset) as api:
        show(list(api.items("/imports")), as_json, _print_imports)


@app.command("show")
def show_(
    id: Id, as_json: options.Json = False, url: options.Url = None, key: options.Key = None
) -> None:
    """An import, with its warnings and its bad rows."""
    with connected(url, key) as api:
        info = api.call("GET", "/imports/{}", id)
    show(info, as_json, _print_import)
    warn(info["warnings"], apart=as_json)


@app.command()
def undo(
    id: Id,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Stop an import, or take back what it stored."""
    from swanpath.client import steps

    with connected(url, key, jobs=True) as api:
        info = api.call("GET", "/imports/{}", id)
        confirm(f"take {info['filename'] or id} back out of the dataset {info['dataset']!r}", yes)
        with progress_bar(f"Undoing {id}"):
            steps.undo_import(api, id)
    done({"deleted": id}, as_json, f"Undid the import {id}.")


def _print_imports(items: list[Any]) -> None:
    if not items:
        return say("There are no imports.")
    amounts = {"rows": "rows", "rejected_rows": "bad rows"}
    amounts |= {"journeys": "journeys", "conversions": "conversions"}
    rows = (
        [
            *(one["id"], one["filename"] or "", _state(one), moment(one["created_at"]) or ""),
            *(count(one[name]) for name in amounts),
            str(len(one["warnings"])),
        ]
        for one in items
    )
    header = ["import", "file", "status", "started", *amounts.values(), "warnings"]
    return print_table(header, rows, left=range(4))


def _print_import(one: Any) -> None:
    print_fields(
        {
            "Import": one["id"],
            "Dataset": one["dataset"],
            "File": one["filename"],
            "Read as": (one["understood"] or {}).get("shape"),
            "Status": _state(one),
            "Error": one["error"],
            "Started": moment(one["created_at"]),
            "Rows": f"{one['rows']:,}, of which {one['rejected_rows']:,} bad",
            "Journeys": count(one["journeys"]),
            "Conversions": count(one["conversions"]),
        }
    )
    for row in one["rejected"]:
        say(f"Bad row, line {row['line']}: {row['reason']}")


def _state(one: Any) -> str:
    if one["being_undone"]:
        return "being undone"
    return "replaced" if one["replaced"] else str(one["status"])
