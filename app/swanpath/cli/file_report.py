"""From files to a report, on a temporary database."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from swanpath.cli.importing import import_files
from swanpath.cli.local import Local, scratch_service
from swanpath.cli.terminal import note, progress_bar
from swanpath.domain.errors import InvalidInput, SwanpathError
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.training import UNFINISHED, TrainingConfig
from swanpath.ingest.spend import read_spend
from swanpath.schemas.datasets import DatasetChanges
from swanpath.schemas.imports import ImportOptions, Locale, Mapping, OnError
from swanpath.schemas.reports import LEARNED, Report, ReportQuery
from swanpath.services import datasets, models, reports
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


def report_of_files(request: Request) -> Report:
    with scratch_service() as service:
        return _report(service, request)


def _report(service: Service, request: Request) -> Report:
    datasets.change(service, DEFAULT_DATASET, request.dataset.given())
    if request.spend is not None:
        locale = request.files[0][1].model_dump(include=set(Locale.model_fields))
        rows, warnings = read_spend(request.spend.read_bytes(), Mapping(**locale))
        datasets.replace_spend(service, DEFAULT_DATASET, rows)
        for warning in warnings:
            note(f"Warning: {request.spend.name}: {warning}")
    options = ImportOptions(Mapping(), on_error=request.on_error)
    import_files(Local(service, DEFAULT_DATASET), request.files, options)
    if set(request.query.method).intersection(LEARNED):
        _train(service, request.training)
    with progress_bar("Giving credit"):
        while (report := reports.attribution_report(service, None, None, request.query)) is None:
            continue
    return report


def _train(service: Service, config: TrainingConfig) -> None:
    try:
        model = models.train(service, DEFAULT_DATASET, config, auto_loss=True)
    except InvalidInput as error:
        raise InvalidInput(f"{error} A rule, such as --method linear, needs no training.") from None
    service.start()
    with progress_bar(f"Training {config.members} members") as advance:
        while model.status in UNFINISHED:
            time.sleep(_POLL_SECONDS)
            model = models.get(service, model.id)
            advance(model.progress)
    if model.status != "ready":
        raise SwanpathError(model.error)
