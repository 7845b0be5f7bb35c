"""`swanpath models`."""

from functools import partial
from typing import Annotated

import typer

from swanpath.cli import model_views, options
from swanpath.cli.commands import training
from swanpath.cli.connecting import connected
from swanpath.cli.failures import confirm
from swanpath.cli.output import done, show, warn
from swanpath.cli.terminal import progress_bar

app = typer.Typer(no_args_is_help=True, help="Inspect, compare, update and choose models.")


@app.command("list")
def list_(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """A dataset's models, the newest first."""
    with connected(url, key, dataset) as api:
        show(list(api.items("/models")), as_json, model_views.models)


@app.command("show")
def show_(
    id: options.ModelOrActive = None,
    dataset: options.Dataset = "default",
    strict: options.Strict = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """A model's settings, scores and checks."""
    from swanpath.client import steps

    with connected(url, key, dataset) as api:
        model = steps.model(api, id)
    show(model, as_json, model_views.model)
    warn(model["warnings"], apart=as_json, strict=strict)


@app.command()
def uncertainty(
    id: options.ModelOrActive = None,
    journey_id: Annotated[
        str | None, typer.Option("--id", help="A stored journey; else the held-out ones.")
    ] = None,
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """The spread of a model's predictions, and the journeys that need review."""
    from swanpath.client import steps

    with connected(url, key, dataset) as api:
        answer = steps.uncertainty(api, id, journey_id)
    show(answer, as_json, partial(model_views.uncertainty, journey_id=journey_id))
    warn(answer["warnings"], apart=as_json)


@app.command()
def compare(
    ids: Annotated[list[str], typer.Argument(metavar="ID")],
    days: Annotated[float | None, typer.Option(help="How recent; the lookback by default.")] = None,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """How well each model predicts the same recent held-out journeys."""
    from swanpath.client import steps

    with connected(url, key) as api, progress_bar("Comparing"):
        answer = steps.comparison(api, ids, days)
    show(answer, as_json, model_views.comparison)
    warn(steps.warnings_by_model(answer), apart=as_json)


app.command()(training.wait)
app.command()(training.update)


@app.command()
def activate(
    id: options.ModelId,
    pin: Annotated[
        bool | None, typer.Option(help="Whether it stays when a new one is ready.")
    ] = None,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Make it the model that answers when none is named."""
    with connected(url, key) as api:
        model = api.call("POST", "/models/{}/activate", id, params={"pin": pin})
    done(model, as_json, f"{id} is the active model of {model['dataset']}.")
    warn(model["warnings"], apart=as_json)


@app.command()
def rollback(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Make the model that was active before active again, and pin it."""
    with connected(url, key) as api:
        model = api.call("POST", "/datasets/{}/rollback", dataset)
    done(model, as_json, f"{model['id']} is the active model of {dataset}, and is pinned.")
    warn(model["warnings"], apart=as_json)


@app.command()
def cancel(
    id: options.ModelId,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Stop a training."""
    with connected(url, key) as api:
        done(api.call("POST", "/models/{}/cancel", id), as_json, f"Cancelled {id}.")


@app.command()
def delete(
    id: options.ModelId,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Delete a model."""
    with connected(url, key) as api:
        model = api.call("GET", "/models/{}", id)
        role = "the active model" if model["active"] else f"version {model['version']}"
        confirm(f"delete {id}, {role} of {model['dataset']!r}", yes)
        api.call("DELETE", "/models/{}", id)
    done({"deleted": id}, as_json, f"Deleted the model {id}.")


@app.command()
def prune(
    keep: Annotated[int, typer.Option(min=1, help="How many of the newest ready models stay.")],
    dataset: options.Dataset = "default",
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Delete old models. The active one stays, as do those that rollback or an update needs."""
    with connected(url, key) as api:
        ask = partial(api.call, "POST", "/datasets/{}/prune", dataset)
        pruned = ask(params={"keep": keep, "dry_run": True})
        if pruned["deleted"]:
            confirm(f"delete {len(pruned['deleted']):,} of the models of {dataset!r}", yes)
            pruned = ask(params={"keep": keep})
    done(pruned, as_json, f"Models deleted: {len(pruned['deleted']):,}.")
