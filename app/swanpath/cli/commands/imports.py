"""`swanpath imports`."""

from typing import Annotated

import typer

from swanpath.cli import options, views
from swanpath.cli.connecting import connected
from swanpath.cli.failures import confirm
from swanpath.cli.output import done, show, warn
from swanpath.cli.terminal import progress_bar

app = typer.Typer(no_args_is_help=True, help="List and undo imports.")

Id = Annotated[str, typer.Argument(metavar="ID")]


@app.command("list")
def list_(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """A dataset's imports, the newest first."""
    with connected(url, key, dataset) as api:
        show(list(api.items("/imports")), as_json, views.imports)


@app.command("show")
def show_(
    id: Id, as_json: options.Json = False, url: options.Url = None, key: options.Key = None
) -> None:
    """An import, with its warnings and its bad rows."""
    with connected(url, key) as api:
        info = api.call("GET", "/imports/{}", id)
    show(info, as_json, views.one_import)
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
