"""`swanpath users`: who is one person, and erasing one."""

from typing import Annotated, Any

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected
from swanpath.cli.terminal import (
    CommandFailed,
    ExitCode,
    confirm,
    done,
    moment,
    print_fields,
    print_table,
    show,
)

app = typer.Typer(no_args_is_help=True, help="Link a person's ids, look them up, or erase them.")

Ids = Annotated[
    list[str], typer.Argument(metavar="KIND=ID...", help="Such as account=7 device=d1.")
]


@app.command("show")
def show_(
    any_id: Annotated[str, typer.Argument(metavar="ID")],
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """The person who has an id, with their other ids and their links."""
    with connected(url, key, dataset) as api:
        show(api.call("GET", "/users/{}", any_id)["items"], as_json, _print_people)


@app.command()
def link(
    ids: Ids,
    undo: Annotated[bool, typer.Option("--undo", help="Part them, whatever events say.")] = False,
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Say that ids are one person's, or are not."""
    given = dict(pair.partition("=")[::2] for pair in ids)
    if len(given) < max(len(ids), 2) or not all([*given, *given.values()]):
        raise CommandFailed("Give ids of different kinds, as account=7 device=d1.", ExitCode.USAGE)
    with connected(url, key, dataset) as api:
        stored = api.call("POST", "/links" + "/undo" * undo, json={"links": [{"ids": given}]})
    done(stored, as_json, "Their direct link is undone." if undo else "They are linked.")


@app.command()
def links(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """The links that were sent or undone."""
    with connected(url, key, dataset) as api:
        show(list(api.items("/links")), as_json, _print_links)


@app.command()
def erase(
    user_id: Annotated[str, typer.Argument(metavar="USER_ID")],
    dataset: options.Dataset = "default",
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Remove a person's events and journeys for good, under all their ids."""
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


def _print_people(people: list[Any]) -> None:
    for one in people:
        ids, shared = (", ".join(one[name]) or None for name in ("ids", "shared_ids"))
        print_fields(
            {"User": one["user_id"], "Ids": ids, "Shared": shared, "Events": one["events"]}
        )
        if one["links"]:
            _print_links(one["links"])


def _print_links(links: list[Any]) -> None:
    def cells(link: Any) -> list[str]:
        ids = " ".join(f"{kind}={id}" for kind, id in link["ids"].items())
        return [ids, moment(link["time"]) or "", "undone" if link["undone"] else ""]

    print_table(["link", "time", ""], map(cells, links), left=range(3))
