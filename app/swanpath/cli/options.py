"""The options that the commands which read files share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

_READING = "Reading the file"

Files = Annotated[
    list[Path],
    typer.Argument(
        exists=True,
        dir_okay=False,
        metavar="FILE...",
        help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not.",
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
