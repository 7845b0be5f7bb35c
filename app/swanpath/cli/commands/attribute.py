"""`swanpath attribute`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from swanpath.cli import model_views, options
from swanpath.cli.connecting import connected, require_dataset
from swanpath.cli.failures import Code, Failure
from swanpath.cli.output import show, warn
from swanpath.cli.terminal import print_data, progress_bar


def attribute(
    file: Annotated[
        Path | None,
        typer.Argument(
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="Journeys as JSON or JSON Lines, gzipped or not; - is standard input.",
        ),
    ] = None,
    paths: Annotated[
        list[str] | None,
        typer.Option("--path", help="Channels, as 'display > search'. Repeat it for more."),
    ] = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", help="A stored journey. Repeat it for more.")
    ] = None,
    model: options.Model = None,
    dataset: options.ImpliedDataset = None,
    as_of: options.AsOf = None,
    kind: options.Format = "table",
    strict: options.Strict = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Each journey's chance of converting, and its touches' credit. Nothing is stored."""
    from swanpath.cli.asked_journeys import journey_of_path, journeys_of_file
    from swanpath.client import frames, steps
    from swanpath.credit.export.formats import written

    if sum(given is not None for given in (file, paths, ids)) != 1:
        raise Failure(
            "Give the journeys in one way: as a FILE, with --path or with --id.", Code.USAGE
        )
    kind = options.format_of(kind, as_json)
    asked: list[Any] = (
        journeys_of_file(file) if file else ids or [*map(journey_of_path, paths or ())]
    )
    request = steps.chosen(model_id=model, as_of=options.time_of(as_of))
    with connected(url, key, dataset) as api, progress_bar("Giving credit") as advance:
        require_dataset(api)
        answer = steps.attribute(api, "journey_ids" if ids else "journeys", asked, request, advance)
    if kind == "csv":
        print_data(b"".join(written([frames.attribution(answer)], "csv")).decode())
    else:
        show(answer, kind == "json", model_views.attribution)
    warn(steps.attribution_warnings(answer), apart=kind != "table", strict=strict)
