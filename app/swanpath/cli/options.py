"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from swanpath.cli.terminal import CommandFailed, ExitCode
from swanpath.domain.training import ControlsAsked

FILE_KINDS = "CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not."
RULES = "Settings of the rules"
_READING = "Reading the file"
_FILTERS = "Filters"
_SERVER = "Using a server"

Files = Annotated[
    list[Path],
    typer.Argument(
        exists=True,
        dir_okay=False,
        metavar="FILE...",
        help=FILE_KINDS,
    ),
]
Mappings = Annotated[
    list[str] | None,
    typer.Option(
        help="JSON, or a file of it, that overrides what is recognised. One, or one for each file.",
        rich_help_panel=_READING,
    ),
]
OnError = Annotated[
    Literal["fail", "skip"],
    typer.Option(help="What to do about bad rows.", rich_help_panel=_READING),
]
DateOrder = Annotated[
    Literal["day-first", "month-first"] | None,
    typer.Option(help="Of dates such as 02/03/2025.", rich_help_panel=_READING),
]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    typer.Option(help="The mark before the decimals.", rich_help_panel=_READING),
]
TimeZone = Annotated[
    str | None,
    typer.Option(help="Such as Europe/Berlin; for times with no offset.", rich_help_panel=_READING),
]

Dataset = Annotated[str, typer.Option(help="One for each brand or conversion goal.")]
ImpliedDataset = Annotated[
    str | None, typer.Option(help="That of the model, if one is named; else default.")
]
Model = Annotated[str | None, typer.Option(metavar="ID", help="The active one by default.")]
Id = Annotated[str, typer.Argument(metavar="ID")]
ModelOrActive = Annotated[
    str | None, typer.Argument(metavar="ID", help="The dataset's active model by default.")
]
AsOf = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="When observation stopped, as 2025-03-01T00:00:00Z."),
]
Controls = Annotated[
    ControlsAsked | None,
    typer.Option(
        metavar="NAME",
        help="What an order is set beside: own-timeline, other-journeys, or by default auto.",
    ),
]
Currency = Annotated[str | None, typer.Option(help="That all amounts are brought into, as EUR.")]
Rates = Annotated[
    str | None, typer.Option(help='JSON, or a file of it: {"USD": 0.9}, or rows with dates.')
]
MergeRepeats = Annotated[
    bool,
    typer.Option(
        "--merge-repeats", help="A channel's run of touches is one.", rich_help_panel=RULES
    ),
]
From = Annotated[str | None, typer.Option("--from", help="The first day, as YYYY-MM-DD.")]
To = Annotated[str | None, typer.Option("--to", help="The last day.")]
By = Annotated[str, typer.Option(help="Or campaign, kind, day, week, month or a touch feature.")]
Method = Annotated[str, typer.Option(help="Such as last-touch. incremental needs a model.")]
Amount = Annotated[str | None, typer.Option(help="What is summed as value, such as margin.")]
RepeatDays = Annotated[
    float | None,
    typer.Option(help="Credit a customer's orders within so many days to what won the first."),
]
Only = Annotated[
    list[str] | None,
    typer.Option(help="Only this one's credit. Repeat it.", rich_help_panel=_FILTERS),
]
Segment = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE", help="Only journeys with this context.", rich_help_panel=_FILTERS
    ),
]
Customers = Annotated[
    Literal["all", "new", "returning"] | None,
    typer.Option(
        help="Only people's first conversions, or their later ones.", rich_help_panel=_FILTERS
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
FormatName = Literal["table", "csv", "json"]
Format = Annotated[FormatName, typer.Option("--format")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 8 if there is a warning.")]
Uncalibrated = Annotated[
    bool, typer.Option("--uncalibrated", help="The model's own credit, without experiments.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

Url = Annotated[
    str | None,
    typer.Option(help="A server to use, not the local database.", rich_help_panel=_SERVER),
]
Key = Annotated[
    str | None,
    typer.Option(envvar="SWANPATH_API_KEY", help="For that server.", rich_help_panel=_SERVER),
]

HalfLife = Annotated[
    float | None, typer.Option(help="For time-decay; 7 by default.", rich_help_panel=RULES)
]
EndWeight = Annotated[
    float | None, typer.Option(help="For position; 0.4 by default.", rich_help_panel=RULES)
]
Direct = Annotated[
    list[str] | None,
    typer.Option(
        help="A channel that last-non-direct passes over. Repeat it.", rich_help_panel=RULES
    ),
]


def format_of(kind: FormatName, as_json: bool) -> FormatName:
    if as_json and kind == "csv":
        raise CommandFailed("Give --json or --format csv, not both.", ExitCode.USAGE)
    return "json" if as_json else kind


def time_of(typed: str | None) -> str | int | None:
    """The API takes epoch seconds only as a number."""
    return int(typed) if typed and typed.isdecimal() else typed
