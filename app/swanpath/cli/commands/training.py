"""`swanpath train`, and the commands of `swanpath models` that also wait for a training."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from swanpath.cli import model_views, options
from swanpath.cli.connecting import connected, require_dataset
from swanpath.cli.failures import Code, Failure
from swanpath.cli.output import show, warn
from swanpath.cli.terminal import note, progress_bar
from swanpath.domain import limits
from swanpath.domain.training import Kind, Loss, Preset

if TYPE_CHECKING:
    from swanpath.client.connection import Connection

LossOrAuto = Literal["auto", Loss]
Wait = Annotated[bool, typer.Option(help="Without waiting, the server at --url carries on.")]


def _choice(names: object) -> Any:
    """The help's own column for choices is narrow, and breaks long lists inside their words."""
    return typer.Option(metavar="NAME", help=f"One of: {', '.join(get_args(names))}.")


def _dropout_share(number: float | None) -> float | None:
    if number is not None and not 0 < number <= 0.9:
        raise typer.BadParameter("give a share above 0 and up to 0.9")
    return number


def train(
    dataset: options.Dataset = "default",
    kind: Annotated[Kind | None, _choice(Kind)] = None,
    preset: Annotated[Preset | None, _choice(Preset)] = None,
    loss: Annotated[LossOrAuto | None, _choice(LossOrAuto)] = None,
    members: Annotated[
        int | None, typer.Option(min=1, max=limits.MEMBERS, help="Networks in the ensemble.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, max=limits.EPOCHS)] = None,
    dropout: Annotated[float | None, typer.Option(callback=_dropout_share)] = None,
    dropout_passes: Annotated[int | None, typer.Option(min=2, max=limits.DROPOUT_PASSES)] = None,
    interactions: Annotated[
        bool | None, typer.Option(help="A layer that combines inputs. By default, a trial decides.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63 - 1)] = None,
    as_of: options.AsOf = None,
    wait: Wait = True,
    strict: options.Strict = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Train a model on a stored dataset, by default a tuned ensemble-swan."""
    from swanpath.client import steps

    _require_someone_to_train(url, wait, strict)
    body = steps.chosen(
        kind=kind,
        preset=preset,
        loss=loss,
        members=members,
        epochs=epochs,
        dropout=dropout,
        dropout_passes=dropout_passes,
        interactions=interactions,
        seed=seed,
        as_of=options.time_of(as_of),
    )
    with connected(url, key, dataset, jobs=True) as api:
        require_dataset(api)
        model = api.call("POST", "/models", json=body)
        model = _followed(api, model, cancel=url is None) if wait else model
    _conclude(model, as_json, strict)


def update(
    id: options.ModelOrActive = None,
    dataset: options.Dataset = "default",
    as_of: options.AsOf = None,
    wait: Wait = True,
    strict: options.Strict = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Train a new version from a model's weights, on what has arrived since."""
    from swanpath.client import steps

    _require_someone_to_train(url, wait, strict)
    body = steps.chosen(as_of=options.time_of(as_of))
    with connected(url, key, dataset, jobs=True) as api:
        model = api.call("POST", "/models/{}/update", steps.model(api, id)["id"], json=body)
        model = _followed(api, model, cancel=url is None) if wait else model
    _conclude(model, as_json, strict)


def wait(
    id: options.ModelId,
    strict: options.Strict = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Follow a training until it ends. In the local database, carry it on."""
    with connected(url, key, jobs=True) as api:
        model = _followed(api, api.call("GET", "/models/{}", id), cancel=False)
    _conclude(model, as_json, strict)


def _require_someone_to_train(url: str | None, wait: bool, strict: bool) -> None:
    if not wait and url is None:
        raise Failure("--no-wait needs --url: with no server, this command trains.", Code.USAGE)
    if not wait and strict:
        raise Failure("--strict needs the checks, so it cannot go with --no-wait.", Code.USAGE)


def _followed(api: "Connection", model: Any, cancel: bool) -> Any:
    """`cancel` is for Ctrl-C, when no server is left to finish the training."""
    from swanpath.client import Conflict, steps

    try:
        with progress_bar(f"Training {model['id']}") as advance:
            return steps.finished(api, "/models/{}", model["id"], advance)
    except KeyboardInterrupt:
        if cancel:
            with suppress(Conflict):
                api.call("POST", "/models/{}/cancel", model["id"])
                note(f"Cancelled {model['id']}.")
        else:
            note(f"Stopped waiting. `swanpath models cancel {model['id']}` stops the training.")
        raise


def _conclude(model: Any, as_json: bool, strict: bool) -> None:
    show(model, as_json, model_views.model)
    if model["status"] in ("failed", "cancelled"):
        raise Failure(model["error"] or f"{model['id']} was cancelled.", Code.JOB_FAILED)
    warn(model["warnings"], apart=as_json, strict=strict)
