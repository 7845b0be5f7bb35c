"""`swanpath experiments`: from files to the thesis's table and figures, on a temporary database."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from swanpath.cli.importing import import_files
from swanpath.cli.local import Local, scratch_service
from swanpath.cli.terminal import note, progress_bar
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.training import TrainingConfig
from swanpath.runtime.settings import load_settings
from swanpath.schemas.imports import ImportOptions, Mapping, OnError
from swanpath.storage import datasets, journeys
from swanpath.thesis.experiments import run_experiments
from swanpath.thesis.figures import as_markdown, draw_all
from swanpath.training.snapshot import Snapshot


def write_experiments(
    files: Sequence[tuple[Path, Mapping]], on_error: OnError, config: TrainingConfig, folder: Path
) -> None:
    _require_empty(folder)
    snapshot = _snapshot(files, on_error, config)
    trained = itertools.count(1)
    with progress_bar("Training") as advance:
        results = run_experiments(
            snapshot,
            load_settings().workers,
            on_network=lambda total: advance(next(trained) / total),
        )
    table = as_markdown(results)
    print(table, end="")
    (folder / "table.md").write_text(table, encoding="utf-8")
    for name, figure in draw_all(results).items():
        figure.savefig(folder / f"{name}.png", dpi=120)
    note(f"The table and the figures are in {folder}.")


def _require_empty(folder: Path) -> None:
    """Before the training, which may take hours."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InvalidInput(f"{folder} is not empty; name a new folder", "--output")
    except OSError as error:
        raise InvalidInput(f"cannot write to {folder}: {error.strerror}", "--output") from None


def _snapshot(
    files: Sequence[tuple[Path, Mapping]], on_error: OnError, config: TrainingConfig
) -> Snapshot:
    with scratch_service() as service:
        options = ImportOptions(Mapping(), on_error=on_error)
        import_files(Local(service, DEFAULT_DATASET), files, options)
        with service.database.read() as session:
            dataset = datasets.get(session, DEFAULT_DATASET)
            return Snapshot.freeze(journeys.stream(session, dataset.pk), config)
