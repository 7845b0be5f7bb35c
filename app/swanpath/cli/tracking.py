"""`swanpath tracking`, `swanpath notes` and `swanpath log`."""

from itertools import islice
from typing import Annotated, Any

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected
from swanpath.cli.terminal import done, figure, moment, print_table, progress_bar, say, show, warn

notes_app = typer.Typer(no_args_is_help=True, help="Dated notes, and outages to leave out.")


def tracking(
    dataset: options.Dataset = "default",
    strict: options.Strict = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Where touches, orders or spend stopped, fell or jumped."""
    with connected(url, key, dataset, jobs="report") as api, progress_bar("Checking"):
        answer = api.computed("/tracking", {})
    show(answer, as_json, _print_alarms)
    unmarked = [one["message"] for one in answer["alarms"] if one["note_id"] is None]
    warn([*unmarked, *answer["warnings"]], apart=as_json, strict=strict)


@notes_app.command()
def add(
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    first_day: Annotated[str, typer.Option("--from", help="The first day, as YYYY-MM-DD.")],
    last_day: Annotated[str | None, typer.Option("--to", help="The first by default.")] = None,
    channel: Annotated[str | None, typer.Option(help="Everything by default.")] = None,
    outage: Annotated[
        bool, typer.Option("--outage", help="Plans and new trainings leave the days out.")
    ] = False,
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Put a note on some days, or mark them as an outage."""
    days = {"first_day": first_day, "last_day": last_day}
    body = {"text": text, **days, "channel": channel, "outage": outage}
    with connected(url, key, dataset) as api:
        note = api.call("POST", "/notes", json=body)
    then = " Plans leave it out from now on, and so does the next `swanpath train`." * outage
    done(note, as_json, f"Added {note['id']}.{then}")


@notes_app.command("list")
def list_(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """By date."""
    with connected(url, key, dataset) as api:
        show(list(api.items("/notes")), as_json, _print_notes)


@notes_app.command()
def delete(
    note_id: Annotated[str, typer.Argument(metavar="ID")],
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Delete a note, or the mark of an outage."""
    with connected(url, key) as api:
        api.call("DELETE", "/notes/{}", note_id)
    done({"deleted": note_id}, as_json, f"Deleted {note_id}.")


def log(
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="Of the newest entries.")] = 50,
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Which key changed what, and when."""
    with connected(url, key, dataset) as api:
        show(list(islice(api.items("/changes"), limit)), as_json, _print_log)


def _print_alarms(answer: Any) -> None:
    if not answer["alarms"]:
        days = answer["days"]
        return say(f"No alarm from {days[0]} to {days[-1]}." if days else "No alarm.")
    rows = (
        [
            one["channel"] or "",
            *(one[name] for name in ("series", "what", "first_day", "last_day")),
            *(figure(one[name], ",.0f") for name in ("seen", "expected")),
            one["note_id"] or "",
        ]
        for one in answer["alarms"]
    )
    header = ["channel", "series", "", "from", "to", "seen", "expected", "marked"]
    return print_table(header, rows, left=(0, 1, 2, 3, 4, 7))


def _print_notes(items: list[Any]) -> None:
    if not items:
        return say("There are none. `swanpath notes add TEXT --from DAY` adds one.")
    rows = (
        [
            *(one[name] or "" for name in ("id", "first_day", "last_day", "channel")),
            "outage" * one["outage"],
            one["text"],
        ]
        for one in items
    )
    return print_table(["id", "from", "to", "channel", "", "text"], rows, left=range(6))


def _print_log(items: list[Any]) -> None:
    def cells(one: Any) -> list[str]:
        often = f"{one['times']:,} times, until {moment(one['last_at'])}" * (one["times"] > 1)
        who = [one["key_name"] or "", one["through"]]
        return [moment(one["first_at"]) or "", *who, one["action"], one["subject"] or often]

    if not items:
        return say("Nothing has been changed.")
    return print_table(["when", "key", "through", "what", ""], map(cells, items), left=range(5))
