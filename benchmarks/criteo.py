"""The default model against logistic regression on real Criteo journeys, through the API.

The file has one row for each touch: journey_id, uid, timestamp, campaign, converted, cat1 to cat9.
"""

import argparse
import csv
import gzip
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

from swanpath.cli.remote import Remote
from swanpath.cli.scratch import scratch_server
from swanpath.ingest.journeys import JourneyIn
from swanpath.learning.calibration import Labels
from swanpath.learning.metrics import Scores, score
from swanpath.learning.sampling import held_out_counts
from swanpath.learning.table import JourneyTable, tabulate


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


def designs(table: JourneyTable) -> list[sparse.csr_array]:
    """Each category's count or share in the journey, beside its length and its touches' ages."""
    owners = table.owners
    categories = [column for column in table.touch_columns.values() if column.labels]
    ones = np.ones(len(owners))
    counts = sparse.hstack([sparse.csr_array((ones, (owners, c.values))) for c in categories])
    ages = np.log1p(table.ages()) / 5
    oldest, mean_age = ages[table.ends - table.lengths], np.bincount(owners, ages) / table.lengths
    rest = np.column_stack([np.log(table.lengths), oldest, mean_age])
    shares = sparse.diags_array(1 / table.lengths) @ counts
    return [sparse.hstack([part, rest], format="csr") for part in (counts, shares)]


def logistic_scores(table: JourneyTable, held: np.ndarray) -> Scores:
    """The design and the penalty are chosen by cross-validation among the training users."""
    labels, users = table.converted[~held], table.user_hashes[~held]

    def cross_validated(choice: tuple[sparse.csr_array, LogisticRegression]) -> float:
        design, model = choice
        return cross_val_score(
            model, design[~held], labels, groups=users, cv=GroupKFold(3), scoring="neg_log_loss"
        ).mean()

    models = [LogisticRegression(C=c, max_iter=1000) for c in (0.03, 0.1, 0.3, 1, 3, 10)]
    design, model = max(itertools.product(designs(table), models), key=cross_validated)
    predicted = model.fit(design[~held], labels).predict_proba(design[held])[:, 1]
    return score(predicted, predicted, Labels(table.converted[held], np.ones(held.sum())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--preset", default="tuned")
    options = parser.parse_args()

    def show(name: object, figures: Any) -> None:
        print(f"| {name} | {' | '.join(f'{figure:.3f}' for figure in figures)} |", flush=True)

    print("| split | RCE | logistic RCE | PR-AUC | logistic PR-AUC | AUC | predicted/actual |")
    rows = []
    with scratch_server(port=0) as url:
        for split in range(1, options.splits + 1):
            journeys, remote = read_journeys(options.file, split), Remote(url, f"split-{split}")
            remote.send(journeys)
            metrics = remote.train(preset=options.preset)["metrics"]
            ours = Scores.model_validate(metrics)

            table = tabulate(JourneyIn(**journey).to_journey() for journey in journeys)
            held = held_out_counts(table) > 0
            assert held.sum() == metrics["held_out_journeys"], "the two saw different splits"
            plain = logistic_scores(table, held)
            ratio = ours.predicted_over_actual
            rows.append([ours.rce, plain.rce, ours.pr_auc, plain.pr_auc, ours.auc_roc, ratio])
            show(split, rows[-1])
    show("mean", np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
