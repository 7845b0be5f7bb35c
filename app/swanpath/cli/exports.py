"""`swanpath export`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected
from swanpath.cli.terminal import CommandFailed, ExitCode, confirm, done, progress_bar, warn
from swanpath.domain.errors import InvalidInput

if TYPE_CHECKING:
    from swanpath.client.connection import Connection

app = typer.Typer(
    no_args_is_help=True, help="Write journeys, their credit or an audience to a file."
)

Output = Annotated[
    Path, typer.Argument(dir_okay=False, metavar="FILE", help="Ends in .csv, .jsonl or .parquet.")
]


@app.command()
def journeys(
    file: Output,
    dataset: options.Dataset = "default",
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Every journey, in a form that `swanpath import` reads back."""
    query = {"format": format_of(file, yes)}
    with connected(url, key, dataset) as api:
        download(api, "/exports/journeys", query, file)
    done({"file": str(file), "warnings": []}, as_json, f"Wrote {file}.")


@app.command()
def credit(
    file: Output,
    method: Annotated[str, typer.Option(help="Any but markov.")] = "incremental",
    model: options.Model = None,
    dataset: options.ImpliedDataset = None,
    half_life_days: options.HalfLife = None,
    first_weight: options.EndWeight = None,
    last_weight: options.EndWeight = None,
    direct: options.Direct = None,
    merge_repeats: options.MergeRepeats = False,
    amount: options.Amount = None,
    uncalibrated: options.Uncalibrated = False,
    strict: options.Strict = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """The credit of each touch of each conversion. `report` gives the sums, with intervals."""
    from swanpath.client import steps

    asked = {
        "format": format_of(file, yes),
        "half_life_days": half_life_days,
        "first_weight": first_weight,
        "last_weight": last_weight,
        "direct": direct,
        "merge_repeats": merge_repeats or None,
        "amount": amount,
        "calibrated": False if uncalibrated else None,
    }
    with connected(url, key, dataset, jobs="report") as api:
        query, warnings = steps.credit_query(api, method, model)
        download(api, "/exports/credit", query | asked, file)
    done({"file": str(file), "warnings": warnings}, as_json, f"Wrote {file}.")
    warn(warnings, apart=as_json, strict=strict)


@app.command()
def audience(
    file: Output,
    channel: Annotated[str | None, typer.Option(help="Of the one more touch.")] = None,
    touch_kind: Annotated[str | None, typer.Option(help="Its kind, such as click.")] = None,
    model: options.Model = None,
    dataset: options.ImpliedDataset = None,
    strict: options.Strict = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """The people with open journeys: their chance of converting, and what one more touch adds."""
    from swanpath.client import steps

    asked = {"format": format_of(file, yes), "channel": channel, "kind": touch_kind}
    with connected(url, key, dataset, jobs="report") as api:
        used = steps.model(api, model)
        download(api, "/exports/audience", asked | {"model_id": used["id"]}, file)
    done({"file": str(file), "warnings": used["warnings"]}, as_json, f"Wrote {file}.")
    warn(used["warnings"], apart=as_json, strict=strict)


def format_of(
    file: Path, may_overwrite: bool, kinds: tuple[str, ...] = ("csv", "jsonl", "parquet")
) -> str:
    kind = file.suffix.lower().removeprefix(".")
    if kind not in kinds:
        endings = " or .".join(filter(None, [", .".join(kinds[:-1]), kinds[-1]]))
        raise CommandFailed(f"End the name {file} in .{endings}.", ExitCode.USAGE)
    if file.exists():
        confirm(f"overwrite {file}", may_overwrite)
    return kind


def download(api: "Connection", route: str, query: dict[str, Any], file: Path, *ids: str) -> None:
    """Under another name until it is whole: half a file would pass for all the data."""
    try:
        with tempfile.TemporaryDirectory(prefix=".swanpath-", dir=file.parent) as folder:
            partial = Path(folder, file.name)
            with partial.open("wb") as target, progress_bar(f"Writing {file}"):
                api.download(route, query, target, *ids)
            partial.replace(file)
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}") from None
