"""The methods without a model against figures computed elsewhere, on a real path table.

PATHS has the columns path;total_conversions;total_null. EXPECTED has channel and then one column
for each method.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from swanpath.cli.remote import Remote
from swanpath.cli.scratch import scratch_server


def read_journeys(file: Path) -> Iterator[dict[str, Any]]:
    for row in csv.DictReader(file.read_text().splitlines(), delimiter=";"):
        touches = [{"channel": channel.strip()} for channel in row["path"].split(">")]
        for converted, column in [(True, "total_conversions"), (False, "total_null")]:
            if count := float(row[column]):
                yield {"touchpoints": touches, "converted": converted, "count": count}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path)
    parser.add_argument("expected", type=Path)
    options = parser.parse_args()
    expected = {
        row.pop("channel"): row for row in csv.DictReader(options.expected.read_text().splitlines())
    }
    with scratch_server(port=0) as url:
        remote = Remote(url)
        remote.send(read_journeys(options.paths))
        for method in next(iter(expected.values())):
            rows = remote.report(method=method.replace("_", "-"))["rows"]
            ours = {row["key"]: row["conversions"] for row in rows}
            gap = max(abs(ours[channel] - float(row[method])) for channel, row in expected.items())
            print(f"{method}: largest difference {gap:.5f} conversions")


if __name__ == "__main__":
    main()
