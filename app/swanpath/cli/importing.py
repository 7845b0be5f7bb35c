"""`swanpath import`: files into a dataset, directly or through a server."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from swanpath.cli.remote import Remote
from swanpath.cli.terminal import note, printable, progress_bar, say
from swanpath.domain.errors import InvalidInput, SwanpathError
from swanpath.runtime.settings import load_settings
from swanpath.schemas.imports import ImportInfo, ImportOptions, Mapping, Outcome, Preview

_MOST_BAD_ROWS = 20
_MOST_STEPS = 12


class Target(Protocol):
    def preview(self, path: Path, options: ImportOptions) -> Preview: ...

    def import_file(
        self, path: Path, options: ImportOptions, on_progress: Callable[[float], None]
    ) -> ImportInfo: ...


def target_of(url: str | None, key: str | None, dataset: str) -> Target:
    if url is not None:
        return Remote(url, dataset, key)
    # These load PyTorch, which talking to a server does not need.
    from swanpath.cli.local import Local
    from swanpath.services.service import Service

    return Local(Service(load_settings()), dataset)


def import_files(
    target: Target,
    files: Sequence[tuple[Path, Mapping]],
    options: ImportOptions,
    as_json: bool = False,
) -> None:
    """One import for each file. Stops at the first that fails."""
    if options.mode == "replace" and len(files) > 1:
        raise InvalidInput("one file replaces a dataset; import the others after it", "--mode")
    for path, mapping in files:
        name = printable(path.name)
        info = _with_a_bar(target, path, replace(options, mapping=mapping, filename=name))
        _describe(note, info)
        if as_json:
            print(info.model_dump_json())
        if info.status != "ready":
            raise SwanpathError(f"{name}: {info.error}")
        note(f"Stored as import {info.id}: {_totals(info)}.")


def preview_files(
    target: Target, files: Sequence[tuple[Path, Mapping]], options: ImportOptions, as_json: bool
) -> None:
    for path, mapping in files:
        preview = target.preview(path, replace(options, mapping=mapping))
        if as_json:
            print(preview.model_dump_json())
        else:
            _describe(say, preview)
            for journey in preview.examples:
                steps = [touch.channel for touch in journey.touchpoints]
                shown = " > ".join(steps[:_MOST_STEPS]) + (" > ..." if steps[_MOST_STEPS:] else "")
                outcome = "converted" if journey.converted else "did not convert"
                say(f"Example: {shown or 'no touch'} ({outcome})")
        if preview.error is not None:
            raise SwanpathError(f"{path.name}: {preview.error}")
        note(f"Nothing was stored. The first rows: {_totals(preview)}.")


def _with_a_bar(target: Target, path: Path, options: ImportOptions) -> ImportInfo:
    with progress_bar(f"Importing {options.filename}") as advance:
        info = target.import_file(path, options, advance)
        advance(info.progress)
    return info


def _describe(write: Callable[[str], None], outcome: Outcome) -> None:
    lines = []
    if (read := outcome.understood) and read.shape:
        roles = ", ".join(
            role if role == name else f"{role} = {name}" for role, name in read.columns.items()
        )
        lines.append(f"Read as {read.shape} ({read.format}): {roles}")
        if read.features:
            lines.append(
                "Inputs: " + ", ".join(f"{n} ({kind})" for n, kind in read.features.items())
            )
        if read.unused_columns:
            lines.append("Unused columns: " + ", ".join(read.unused_columns))
    lines += [f"Warning: {warning}" for warning in outcome.warnings]
    lines += [
        f"Bad row, line {row.line}: {row.reason}" for row in outcome.rejected[:_MOST_BAD_ROWS]
    ]
    if outcome.rejected_rows > _MOST_BAD_ROWS:
        lines.append(f"Bad rows in all: {outcome.rejected_rows:,}")
    for line in lines:
        write(line)


def _totals(outcome: Outcome) -> str:
    left = f" ({outcome.rejected_rows:,} bad)" if outcome.rejected_rows else ""
    return (
        f"{outcome.rows:,} rows{left}, {outcome.journeys:,.12g} journeys, "
        f"{outcome.conversions:,.12g} conversions"
    )
