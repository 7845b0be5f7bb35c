"""`swanpath experiments`: from files to the thesis's table and figures, on a temporary database."""

import itertools
import tempfile
from pathlib import Path

from swanpath.cli.arguments import Logs
from swanpath.cli.imports import import_files
from swanpath.cli.invocation import Invocation
from swanpath.cli.terminal import note, progress_bar
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import Journey, Touch
from swanpath.domain.training import TrainingConfig
from swanpath.runtime.settings import load_settings
from swanpath.schemas.imports import OnError
from swanpath.schemas.journeys import JourneyOut
from swanpath.thesis.experiments import run_experiments
from swanpath.thesis.figures import as_markdown, draw_all
from swanpath.training.snapshot import Snapshot


def write_experiments(files: Logs, on_error: OnError, config: TrainingConfig, folder: Path) -> None:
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
    """Checks the folder before the training, which may take hours."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InvalidInput(f"{folder} is not empty; name a new folder", "--output")
    except OSError as error:
        raise InvalidInput(f"cannot write to {folder}: {error.strerror}", "--output") from None


def _snapshot(files: Logs, on_error: OnError, config: TrainingConfig) -> Snapshot:
    with Invocation(jobs="import", temporary=True) as cli, tempfile.TemporaryFile() as lines:
        import_files(cli, files, on_error=on_error)
        cli.api.journeys().write(lines, "jsonl")
        lines.seek(0)
        return Snapshot.freeze(map(_journey, lines), config)


def _journey(line: bytes) -> Journey:
    fields = dict(JourneyOut.model_validate_json(line))
    return Journey([Touch(**dict(touch)) for touch in fields.pop("touchpoints")], **fields)
