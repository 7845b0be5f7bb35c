"""plotly.js, as the installed plotly package carries it."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path


@dataclass(frozen=True)
class Bundle:
    path: Path
    version: str
    # On loading, it adds a style sheet for maps unless the page has an element with this id. The
    # Content-Security-Policy would refuse that sheet, and no page has a map.
    style_ids: list[str]


@cache
def find() -> Bundle:
    path = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
    ids = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', path.read_bytes())
    return Bundle(path, version("plotly"), [one.decode() for one in ids])
