"""The default model against logistic regression and LightGBM on real Criteo journeys.

The file has one row for each touch: journey_id, uid, timestamp, campaign, converted, cat1 to cat9.
"""

import argparse
import csv
import gzip
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import rivals
from benchmarks.serving import Remote, served
from swanpath.columnar.table import tabulate
from swanpath.model.scaling import Labels
from swanpath.schemas.journeys import JourneyIn
from swanpath.schemas.models import Scores
from swanpath.training.metrics import score
from swanpath.training.sampling import held_out_counts


def read_journeys(path: Path, split: int) -> list[dict[str, Any]]:
    """Users are held out by a hash of their id, so renaming them gives another split."""
    journeys: dict[str, dict[str, Any]] = {}
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            start = {
                "id": row["journey_id"],
                "user_id": f"{split}/{row['uid']}",
                "converted": row["converted"] == "1",
                "touchpoints": [],
            }
            journeys.setdefault(row["journey_id"], start)["touchpoints"].append(
                {
                    "channel": row["campaign"],
                    "time": int(row["timestamp"]),
                    "features": {f"cat{n}": row[f"cat{n}"] for n in range(1, 10)},
                }
            )
    return list(journeys.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--members", type=int, help="by default the model decides")
    parser.add_argument("--preset", default="tuned")
    options = parser.parse_args()

    print("| split | model | RCE | PR-AUC | AUC | predicted/actual |")
    rows = defaultdict(list)
    with served() as server:
        for split in range(1, options.splits + 1):
            journeys, remote = read_journeys(options.file, split), Remote(server.url, f"s{split}")
            remote.send(journeys)
            asked = {} if options.members is None else {"members": options.members}
            model = remote.train(preset=options.preset, **asked)
            print({name: model["config"][name] for name in ("interactions", "members")})
            print(model["warnings"])
            scores = {"Swanpath": Scores.model_validate(model["metrics"])}

            table = tabulate(JourneyIn(**journey).to_journey() for journey in journeys)
            held = held_out_counts(table) > 0
            assert held.sum() == model["metrics"]["held_out_journeys"], "they saw different splits"
            labels = Labels(table.converted[held], np.ones(held.sum()))
            for rival in (rivals.logistic, rivals.trees_on_counts, rivals.trees_on_everything):
                predicted = rival(table, held)
                scores[rival.__name__] = score(predicted, predicted, labels)
            for name, one in scores.items():
                rows[name].append([one.rce, one.pr_auc, one.auc_roc, one.predicted_over_actual])
                show(split, name, rows[name][-1])
    for name, figures in rows.items():
        show("mean", name, np.mean(figures, axis=0))


def show(split: object, name: str, figures: Any) -> None:
    print(f"| {split} | {name} | {' | '.join(f'{figure:.3f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
