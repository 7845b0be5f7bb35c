"""`swanpath report`: from files to a channel table, on a temporary database."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from swanpath.cli.channel_table import print_report
from swanpath.cli.importing import import_files
from swanpath.cli.local import Local, scratch_service
from swanpath.cli.terminal import notes, plain, progress_bars
from swanpath.credit.report.document import Report
from swanpath.credit.report.query import LEARNED, ReportQuery
from swanpath.credit.report.spreadsheet import to_csv
from swanpath.domain.errors import InvalidInput, SwanpathError
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.training import UNFINISHED, TrainingConfig
from swanpath.ingest.columns.mapping import Habits, Mapping
from swanpath.ingest.options import DatasetChanges, ImportOptions, OnError
from swanpath.ingest.spend import read_spend
from swanpath.services import datasets, models, reports, spend
from swanpath.services.service import Service

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Request:
    files: Sequence[tuple[Path, Mapping]]
    on_error: OnError
    spend: Path | None
    dataset: DatasetChanges
    training: TrainingConfig
    query: ReportQuery


def run_report(request: Request, kind: str) -> None:
    with scratch_service() as service:
        report = _report(service, request)
    if kind == "table":
        print_report(report)
    else:
        text = to_csv(report) if kind == "csv" else report.model_dump_json(indent=2) + "\n"
        sys.stdout.buffer.write(text.encode())


def _report(service: Service, request: Request) -> Report:
    datasets.change(service, DEFAULT_DATASET, request.dataset.given())
    if request.spend is not None:
        habits = request.files[0][1].model_dump(include=set(Habits.model_fields))
        rows, warnings = read_spend(request.spend.read_bytes(), Mapping(**habits))
        spend.replace(service, DEFAULT_DATASET, rows)
        for warning in warnings:
            notes().print(plain(f"Warning: {request.spend.name}: {warning}"))
    options = ImportOptions(Mapping(), on_error=request.on_error)
    import_files(Local(service, DEFAULT_DATASET), request.files, options)
    if set(request.query.method).intersection(LEARNED):
        _train(service, request.training)
    with progress_bars() as bars:
        bar = bars.add_task("Giving credit", total=None)
        while (report := reports.attribution_report(service, None, None, request.query)) is None:
            continue
        bars.update(bar, total=1, completed=1)
    return report


def _train(service: Service, config: TrainingConfig) -> None:
    try:
        model = models.train(service, DEFAULT_DATASET, config, auto_loss=True)
    except InvalidInput as error:
        raise InvalidInput(f"{error} A rule, such as --method linear, needs no training.") from None
    service.start()
    with progress_bars() as bars:
        bar = bars.add_task(f"Training {config.members} members", total=1)
        while model.status in UNFINISHED:
            time.sleep(_POLL_SECONDS)
            model = models.get(service, model.id)
            bars.update(bar, completed=model.progress)
    if model.status != "ready":
        raise SwanpathError(model.error)
