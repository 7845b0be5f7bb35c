"""`swanpath datasets`."""

from typing import Annotated

import typer

from swanpath.cli import options, views
from swanpath.cli.connecting import connected
from swanpath.cli.failures import Code, Failure, confirm
from swanpath.cli.output import done, show
from swanpath.cli.terminal import progress_bar

app = typer.Typer(no_args_is_help=True, help="List, change and delete datasets.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command("list")
def list_(as_json: options.Json = False, url: options.Url = None, key: options.Key = None) -> None:
    """Every dataset, with its totals and its active model."""
    with connected(url, key) as api:
        show(list(api.items("/datasets")), as_json, views.datasets)


@app.command("show")
def show_(
    name: Name = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """A dataset's totals and settings."""
    with connected(url, key) as api:
        show(api.call("GET", "/datasets/{}", name), as_json, views.dataset)


@app.command("set")
def set_(
    name: Name = "default",
    lookback_days: Annotated[float | None, typer.Option(help="For stitching events.")] = None,
    timezone: Annotated[str | None, typer.Option(help="Such as Europe/Berlin.")] = None,
    channel_rules: Annotated[
        str | None, typer.Option(help="JSON, or a file of it; `default` brings back the defaults.")
    ] = None,
    update_every_hours: Annotated[
        float | None, typer.Option(min=0, help="How often a server updates the model; 0 is never.")
    ] = None,
    keep_models: Annotated[
        int | None, typer.Option(min=0, help="Prune to so many after each training; 0 keeps all.")
    ] = None,
    pin: Annotated[
        bool | None, typer.Option(help="Whether the active model stays when a new one is ready.")
    ] = None,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Change a dataset's settings, creating it if need be."""
    from swanpath.cli import arguments
    from swanpath.client import steps
    from swanpath.ingest.options import DatasetChanges

    changes = steps.chosen(lookback_days=lookback_days, timezone=timezone, pinned=pin)
    if channel_rules == "default":
        changes["channel_rules"] = None
    elif channel_rules is not None:
        changes["channel_rules"] = arguments.parsed_json(channel_rules, "--channel-rules")
    if update_every_hours is not None:
        changes["update_every_hours"] = update_every_hours or None
    if keep_models is not None:
        changes["keep_models"] = keep_models or None
    if not changes:
        raise Failure("Give a setting to change, such as --timezone.", Code.USAGE)
    arguments.checked(DatasetChanges, **changes)
    with connected(url, key, arguments.dataset_name(name), jobs=True) as api:
        with progress_bar(f"Changing {name}"):
            dataset = steps.change_dataset(api, changes)
        show(dataset, as_json, views.dataset)


@app.command()
def delete(
    name: Name,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Delete a dataset with all its data and models."""
    with connected(url, key, jobs=True) as api:
        journeys = views.count(api.call("GET", "/datasets/{}", name)["journeys"])
        place = "the local database" if url is None else api.address
        confirm(f"delete {name!r} from {place}, with its {journeys} journeys and its models", yes)
        api.call("DELETE", "/datasets/{}", name)
    done({"deleted": name}, as_json, f"Deleted the dataset {name}.")
