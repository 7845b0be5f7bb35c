"""The journeys that `swanpath attribute` is asked about. The server checks their fields."""

import gzip
import json
import math
import sys
import zlib
from pathlib import Path
from typing import Any

from swanpath.domain.errors import InvalidInput

_GZIP = b"\x1f\x8b"
_REMEDY = (
    "Give journeys as JSON or JSON Lines. For a table or a log of events, "
    "use `swanpath import` and then `swanpath export credit`."
)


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
