"""A channel that was launched days before the data ends, and what an update costs.

It runs the service's own jobs, one after another, with default settings. JOURNEYS is JSON Lines,
and EVENTUAL lists the `id` of every journey that converts in the end.
"""

import argparse
import csv
import importlib
import tempfile
import time
from pathlib import Path

import numpy as np

from swanpath.columnar.table import tabulate
from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.jobs import queue
from swanpath.jobs.execution import execute
from swanpath.runtime.settings import Settings
from swanpath.schemas.imports import ImportOptions, Mapping
from swanpath.services import imports, models
from swanpath.services.service import Service
from swanpath.storage import datasets, journeys


def run_jobs(service: Service) -> float:
    """Returns the processor time that they took."""
    start = time.process_time()
    while waiting := queue.waiting(service.database, 1):
        execute(service.database, service.settings, waiting[0])
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journeys", type=Path)
    parser.add_argument("eventual", type=Path)
    parser.add_argument("--channel", default="podcast")
    parser.add_argument("--members", type=int, default=TrainingConfig.members)
    options = parser.parse_args()
    eventual = {row["id"] for row in csv.DictReader(options.eventual.read_text().splitlines())}
    # So that the first training is not charged for loading it.
    importlib.import_module("swanpath.training.members")

    with tempfile.TemporaryDirectory() as home:
        service = Service(Settings(home=Path(home), database_url=None, broker_url=None))
        with options.journeys.open("rb") as file:
            imports.start(service, "d", file, ImportOptions(Mapping()))
        run_jobs(service)
        with service.database.read() as session:
            dataset_pk = datasets.get(session, "d").pk
            table = tabulate(journeys.stream(session, dataset_pk))
            end = journeys.summary(session, dataset_pk).latest
        channels = table.touch_columns["channel"]
        is_new = channels.values == channels.labels.index(options.channel)
        groups = {options.channel: np.bincount(table.owners, is_new) > 0, "all": table.lengths > 0}
        converts = np.array([table.id_of(row) in eventual for row in range(len(table))])
        for name, rows in groups.items():
            print(f"{name}: {table.converted[rows].sum()} seen, {converts[rows].sum()} eventual")

        def finish(title: str, model_id: str) -> str:
            seconds = run_jobs(service)
            predicted = service.load_model(model_id).member_probabilities(table).mean(0)
            ratios = [
                f"{name} {predicted[rows].sum() / converts[rows].sum():.3f} of the eventual"
                for name, rows in groups.items()
            ]
            info = models.get(service, model_id)
            print(
                f"{title}: {seconds:.1f} s; {', '.join(ratios)}. {info.promotion} {info.warnings}",
                flush=True,
            )
            return model_id

        def afresh(as_of: float | None) -> str:
            config = TrainingConfig(members=options.members, as_of=as_of)
            return models.train(service, "d", config, auto_loss=True).id

        launch = table.touch_columns["time"].values[is_new].min()
        days = int(np.ceil((end - launch) / DAY - 0.01))
        first = latest = finish("before the launch", afresh(min(launch - 1, end - days * DAY)))
        for day in range(days - 1, -1, -1):
            latest = finish(
                "  updated by a day", models.update(service, latest, end - day * DAY).id
            )
        finish("the first, updated once", models.update(service, first, None).id)
        finish("afresh at the end", afresh(None))


if __name__ == "__main__":
    main()
