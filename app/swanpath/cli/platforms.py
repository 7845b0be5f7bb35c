"""`swanpath platforms`: credit for Google Ads and Microsoft Advertising."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected
from swanpath.cli.exports import download
from swanpath.cli.terminal import confirm, done, moment, print_table, progress_bar, say, show, warn

if TYPE_CHECKING:
    from swanpath.client.connection import Connection

app = typer.Typer(no_args_is_help=True, help="Write credit by click for ad platforms to import.")

Folder = Annotated[
    Path, typer.Option(exists=True, file_okay=False, writable=True, help="For the files.")
]
_COUNTS = ("added", "restated", "retracted", "unchanged")


@app.command()
def export(
    platform: Annotated[Literal["google-ads", "microsoft-ads"], typer.Argument()],
    conversion_name: Annotated[
        str, typer.Option(help="Of the conversion action, as the platform has it.")
    ],
    folder: Folder = Path(),
    method: options.Method = "incremental",
    amount: options.Amount = None,
    days: Annotated[float | None, typer.Option(help="How far back; 90 by default.")] = None,
    model: options.Model = None,
    dataset: options.ImpliedDataset = None,
    strict: options.Strict = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """What the platform has not been given yet, and corrections of the rest."""
    from swanpath.client import steps

    body = steps.chosen(
        platform=platform,
        conversion_name=conversion_name,
        method=method,
        amount=amount,
        days=days,
        model_id=model,
    )
    with connected(url, key, dataset, jobs="report") as api:
        with progress_bar("Giving credit"):
            made = api.call("POST", "/exports/platforms", json=body)
        _write(api, made, folder, as_json)
    warn(made["warnings"], apart=as_json, strict=strict)


@app.command()
def files(
    id: options.Id,
    folder: Folder = Path(),
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Write an earlier export's files again."""
    with connected(url, key) as api:
        _write(api, api.call("GET", "/exports/platforms/{}", id), folder, as_json)


@app.command("list")
def list_(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """The exports, the newest first."""
    with connected(url, key, dataset) as api:
        show(list(api.items("/exports/platforms")), as_json, _print_exports)


@app.command()
def delete(
    id: options.Id,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Forget the latest export, which never reached the platform."""
    confirm(f"forget {id}, so that the next export has its lines again", yes)
    with connected(url, key) as api:
        api.call("DELETE", "/exports/platforms/{}", id)
    done({"deleted": id}, as_json, f"Deleted the export {id}.")


def _write(api: "Connection", made: Any, folder: Path, as_json: bool) -> None:
    written = []
    for which, lines in (
        ("conversions", made["added"]),
        ("adjustments", made["restated"] + made["retracted"]),
    ):
        if lines:
            file = folder / f"{made['platform']}-{which}-{made['id']}.csv"
            download(api, "/exports/platforms/{}", {"file": which}, file, made["id"])
            written.append(str(file))
    counts = " ".join(f"{name.title()}: {made[name]:,}." for name in _COUNTS)
    what_next = f"Upload {' and '.join(written)}." if written else "There is nothing to upload."
    done(made | {"files": written}, as_json, f"{counts} {what_next}")


def _print_exports(items: list[Any]) -> None:
    if not items:
        return say("There are no exports. `swanpath platforms export` makes one.")
    rows = (
        [
            one["id"],
            one["platform"],
            one["conversion_name"],
            moment(one["created_at"]) or "",
            *(f"{one[name]:,}" for name in _COUNTS),
        ]
        for one in items
    )
    return print_table(["export", "platform", "conversion", "made", *_COUNTS], rows, left=range(4))
