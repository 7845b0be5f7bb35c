"""`swanpath spend` and `swanpath series`: the two tables that hold spend."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from swanpath.cli import arguments, options
from swanpath.cli.declaring import DATASET, YES, Group
from swanpath.cli.invocation import Invocation, why_refused
from swanpath.cli.tables import AMOUNT, Column, Table
from swanpath.cli.terminal import note, say
from swanpath.client import ClientError, NotFound
from swanpath.domain.errors import SwanpathError

if TYPE_CHECKING:
    from swanpath.schemas.series import SeriesMapping

spend_app = Group("The table of spend, for return on ad spend.")
series_app = Group("The table of outcome, spend and controls, for the mix model.")

_OF_SERIES = "By date: conversions or revenue, NAME_spend for each channel, and controls."


@spend_app.add("show", DATASET)
def show_spend(cli: Invocation) -> None:
    """The stored rows."""
    rows = (stored := cli.api.spend())["rows"]
    table = Table(
        *map(Column, ("date", "channel", "campaign")),
        *[Column("region")] * any(row["region"] for row in rows),
        Column("cost", form=AMOUNT),
        empty="The spend table is empty. `swanpath spend set FILE` fills it.",
    )
    cli.show(stored, lambda _: table(rows))


@spend_app.add("set", DATASET, YES)
def set_spend(
    cli: Invocation,
    files: Annotated[list[Path], options.in_file("Of date, channel and cost.", "FILE...")],
    locale: options.Locale,
    mode: Annotated[
        Literal["replace", "correct", "add"],
        Option(help="correct replaces rows of the same day, channel, campaign and region."),
    ] = "replace",
) -> None:
    """Replace the table with the rows of files, which add up."""
    with suppress(NotFound):
        if mode == "replace" and (present := cli.api.spend()["rows"]):
            cli.confirm(f"replace the {len(present):,} rows of spend of {cli.dataset!r}")
    stored = put_spend(cli, files, mode, **locale)
    cli.show(stored, f"Rows of spend stored: {len(stored['rows']):,}.")


@spend_app.add("clear", DATASET, YES)
def clear_spend(cli: Invocation) -> None:
    """Delete the table. The costs of touches stay."""
    cli.confirm(f"delete the {len(cli.api.spend()['rows']):,} rows of spend of {cli.dataset!r}")
    cli.show(cli.api.set_spend([]), "The spend table is empty.")


def put_spend(cli: Invocation, files: list[Path], mode: Any, **locale: Any) -> Any:
    """Stores files of spend. If one of several is refused, the table is put back as it was."""
    if len(files) == 1:
        return cli.api.set_spend(files[0], mode=mode, **locale)
    before, warnings = [], []
    with suppress(NotFound):
        before = cli.api.spend()["rows"]
    for number, path in enumerate(files):
        try:
            stored = cli.api.set_spend(path, mode=mode, **locale)
        except ClientError as error:
            if number:
                cli.api.put_spend_rows(before)
            raise SwanpathError(f"{path.name}: {why_refused(error)}") from None
        warnings += [f"{path.name}: {text}" for text in stored["warnings"]]
        mode = "add" if mode == "replace" else mode
    return stored | {"warnings": warnings}


@series_app.add("set", DATASET, YES)
def set_series(
    cli: Invocation,
    file: Annotated[Path, options.in_file(_OF_SERIES)],
    locale: options.Locale,
    mapping: Annotated[
        str | None, Option(help="JSON, or a file of it, that overrides what is recognised.")
    ] = None,
) -> None:
    """Replace the series with the rows of a file."""
    from swanpath.schemas.series import parse_series_mapping

    said = parse_series_mapping(mapping and arguments.json_or_file(mapping), **locale)
    arguments.check_dataset_name(cli.dataset)
    with suppress(NotFound):
        if not cli.yes and (present := cli.api.series_summary())["periods"]:
            cli.confirm(f"replace the series of {cli.dataset!r}, which has {_extent(present)}")
    stored = cli.api.set_series(file, mapping=said.model_dump(exclude_defaults=True))
    cli.show(stored, _print_series)


@series_app.add("show", DATASET)
def show_series(cli: Invocation) -> None:
    """What each column was taken for. With --json, the rows too."""
    cli.show(cli.api.series() if cli.as_json else cli.api.series_summary(), _print_series)


@series_app.add("clear", DATASET, YES)
def clear_series(cli: Invocation) -> None:
    """Delete the series. Events and the spend table stay."""
    if (present := cli.api.series_summary())["periods"]:
        cli.confirm(f"delete the series of {cli.dataset!r}, which has {_extent(present)}")
    cli.api.clear_series()
    cli.show({"cleared": cli.dataset}, f"The dataset {cli.dataset} has no series now.")


def put_only_series(cli: Invocation, path: Path, mapping: "SeriesMapping") -> None:
    """Stores the series of a report of files. A second would replace it, so is refused."""
    if cli.api.series_summary()["periods"]:
        raise SwanpathError(f"{path.name}: a report takes one series. Join the tables by date.")
    try:
        stored = cli.api.set_series(path, mapping=mapping.model_dump(exclude_defaults=True))
    except ClientError as error:
        raise SwanpathError(f"{path.name}: {why_refused(error)}") from None
    note(f"Read {path.name} as a series of {_extent(stored)}.")
    for part in filter(stored.get, ("outcomes", "channels", "controls")):
        note(f"{part.capitalize()}: {', '.join(stored[part])}")
    for warning in stored["warnings"]:
        note(f"Warning: {warning}")


def _extent(one: Any) -> str:
    periods = f"{one['periods']:,} {one['period']}{'s' * (one['periods'] > 1)}"
    regions = f" in {len(one['regions'])} regions" if one["regions"][1:] else ""
    return f"{periods}{regions}, from {one['first_day']} to {one['last_day']}"


def _print_series(one: Any) -> None:
    if not one["periods"]:
        return say("The dataset has no series. `swanpath series set FILE` stores one.")
    say(f"The series has {_extent(one)}.")
    words = Column("column"), Column("use", "taken for"), Column("names", "named")
    return Table(*words, Column("total", form=AMOUNT))(one["columns"])
