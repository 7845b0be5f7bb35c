"""`swanpath users`."""

from typing import Annotated

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected
from swanpath.cli.failures import confirm
from swanpath.cli.output import done

app = typer.Typer(no_args_is_help=True, help="Erase what is stored about a person.")


@app.command()
def erase(
    user_id: Annotated[str, typer.Argument(metavar="USER_ID")],
    dataset: options.Dataset = "default",
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Remove a user's events and journeys from a dataset for good."""
    confirm(f"erase the user {user_id!r} from {dataset!r}, which cannot be undone", yes)
    with connected(url, key, dataset) as api:
        erased = api.call("DELETE", "/users/{}", user_id)
    lines = [
        f"Erased from {dataset}. Events: {erased['events']:,}. Journeys: {erased['journeys']:,}."
    ]
    lines += [f"The training of {one} begins again." for one in erased["restarted_models"]]
    lines += [
        f"The import {one} keeps its file until it ends." for one in erased["pending_imports"]
    ]
    done(erased, as_json, " ".join(lines))
