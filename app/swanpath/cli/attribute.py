"""`swanpath attribute`. The server checks the journeys' fields."""

import gzip
import json
import math
import sys
import zlib
from pathlib import Path
from typing import Annotated, Any

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected, require_dataset
from swanpath.cli.model_views import CHANCE, SHARE, SPREADS
from swanpath.cli.terminal import (
    CommandFailed,
    ExitCode,
    figure,
    print_data,
    print_table,
    progress_bar,
    say,
    show,
    span,
    warn,
)
from swanpath.domain.errors import InvalidInput

_GZIP = b"\x1f\x8b"
_REMEDY = (
    "Give journeys as JSON or JSON Lines. For a table or a log of events, "
    "use `swanpath import` and then `swanpath export credit`."
)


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

    from swanpath.client import frames, steps
    from swanpath.exports.journeys import write_frames

    if sum(given is not None for given in (file, paths, ids)) != 1:
        raise CommandFailed(
            "Give the journeys in one way: as a FILE, with --path or with --id.", ExitCode.USAGE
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
        print_data(b"".join(write_frames([frames.attribution(answer)], "csv")).decode())
    else:
        show(answer, kind == "json", _print_attribution)
    warn(steps.attribution_warnings(answer), apart=kind != "table", strict=strict)


def journey_of_path(path: str) -> dict[str, Any]:
    channels = [step.strip() for step in path.split(">")]
    if not all(channels):
        raise InvalidInput(f"{path!r} has an empty step; write it as 'display > search'", "--path")
    return {"touchpoints": [{"channel": channel} for channel in channels]}


def journeys_of_file(file: Path) -> list[Any]:
    """One journey, a list, `{"journeys": [...]}`, or any of these on each line."""
    journeys = []
    for document in _documents(_text(file), file):
        held = document.get("journeys", document) if isinstance(document, dict) else document
        journeys += held if isinstance(held, list) else [held]
    if not journeys:
        raise InvalidInput(f"{file} holds no journeys.")
    return journeys


def _text(file: Path) -> str:
    try:
        content = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        return (gzip.decompress(content) if content[:2] == _GZIP else content).decode("utf-8-sig")
    except UnicodeError:
        raise InvalidInput(f"{file} is not UTF-8 text. {_REMEDY}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"Cannot read {file}: {error}") from None


def _documents(text: str, file: Path) -> list[Any]:
    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise InvalidInput(f"{file} holds {number}. Leave out a number that is unknown.")
        return value

    decoder = json.JSONDecoder(parse_float=finite, parse_constant=finite)
    documents, at = [], 0
    while at < len(text):
        if text[at].isspace():
            at += 1
            continue
        try:
            document, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{file} is not valid JSON: {error}. {_REMEDY}") from None
        documents.append(document)
    return documents


def _print_attribution(answer: Any) -> None:
    say(f"Model {answer['model_id']}. Attention is where it looked, not what caused the outcome.")
    for number, result in enumerate(answer["results"], 1):
        say()
        _print_journey(result["journey_id"] or str(number), result)
        # Those of a lone journey follow with the model's.
        if len(answer["results"]) > 1:
            for text in result["warnings"]:
                say(f"Warning: {text}")


def _print_journey(name: str, result: Any) -> None:
    doubt = result["uncertainty"]
    intervals = "; ".join(
        f"{label} {span(doubt[part]['interval'], CHANCE)}"
        for part, label in SPREADS.items()
        if doubt[part]
    )
    say(f"Journey {name}: probability {result['probability']:{CHANCE}} (90%: {intervals})")
    rows = [
        [
            *(touch["channel"], figure(touch["incremental_credit"], SHARE)),
            span(touch["incremental_interval"], SHARE),
            figure(touch["attention_credit"], SHARE),
            touch.get("evidence") or "",
        ]
        for touch in result["touchpoints"]
    ]
    if carried := result.get("carried_share") or 0:
        rows.append(["(earlier journeys)", figure(carried, SHARE), "", "", ""])
    if result["baseline_share"] is not None:
        label = "(no click)" if result.get("controls") == "spend" else "(no ad)"
        rows.append([label, figure(result["baseline_share"] - carried, SHARE), "", "", ""])
    print_table(
        ["touch", "incremental", "90% interval", "attention", "evidence"], rows, left=(0, 4)
    )
    if pending := result.get("pending_probability"):
        say(f"The chance that it still converts is {pending:{CHANCE}}.")
    if doubt["needs_review"]:
        say("Needs review: the members disagree about which side of the threshold it is on.")
