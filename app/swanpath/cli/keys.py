"""`swanpath keys`. They work on the database itself, so that no key can be used to make another."""

import time
from typing import Annotated, Any

import typer

from swanpath.cli import options, terminal
from swanpath.cli.terminal import (
    CommandFailed,
    ExitCode,
    confirm,
    done,
    note,
    print_table,
    say,
    show,
)
from swanpath.domain import keys as rules
from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput, NotFound

app = typer.Typer(no_args_is_help=True, help="Make, list and revoke the server's keys.")


@app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who or what will use it.")],
    scope: Annotated[list[rules.Scope], typer.Option(help="What it allows. Repeat it for two.")],
    as_json: options.Json = False,
) -> None:
    """Make a key and print it. From then on, servers on this database ask for a key."""
    from swanpath.runtime.settings import load_settings
    from swanpath.services import keys

    if not (name.strip() and name.isprintable() and len(name) <= limits.NAME_LENGTH):
        raise InvalidInput(f"give 1 to {limits.NAME_LENGTH} printable characters", "NAME")
    with keys.opened(load_settings()) as database:
        info, secret = keys.create(database, name, scope)
    _let_servers_notice()
    note(f"Made {info.id}. Keep the key now: it is not stored, and cannot be shown again.")
    show(info.model_dump() | {"key": secret}, as_json, lambda _: print(secret))


@app.command("list")
def list_(as_json: options.Json = False) -> None:
    """The stored keys, without their secrets. Those of SWANPATH_API_KEYS are not among them."""
    from swanpath.runtime.settings import load_settings
    from swanpath.services import keys

    with keys.opened(load_settings()) as database:
        show([info.model_dump() for info in keys.listed(database)], as_json, _table)


@app.command()
def revoke(
    id: Annotated[str, typer.Argument(metavar="ID")],
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """End a key, and the sessions of those who signed in with it."""
    from swanpath.runtime.settings import load_settings
    from swanpath.services import keys

    with keys.opened(load_settings()) as database:
        try:
            confirm(f"revoke {id}, the key of {keys.get(database, id).name!r}", yes)
            info = keys.revoke(database, id)
        except NotFound as error:
            raise CommandFailed(str(error), ExitCode.NOT_FOUND) from None
        is_any_left = keys.any_stored(database)
    _let_servers_notice()
    done(info.model_dump(), as_json, f"Revoked {id}.")
    if not is_any_left:
        note("No stored key is left. Servers still ask for one: `swanpath keys create` makes one.")


def _let_servers_notice() -> None:
    """So that the change holds everywhere by the time the command says so."""
    time.sleep(rules.REFRESH_SECONDS)


def _table(items: list[Any]) -> None:
    if not items:
        return say("There are no stored keys. `swanpath keys create` makes one.")
    rows = (
        [
            *(one["id"], one["name"], ", ".join(one["scopes"])),
            *(terminal.moment(one[when]) or "" for when in ("created_at", "revoked_at")),
        ]
        for one in items
    )
    return print_table(["key", "name", "scopes", "made", "revoked"], rows, left=range(5))
