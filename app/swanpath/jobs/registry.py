"""What a kind of job declares about itself. Importing `swanpath.tasks` fills the registry."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from sqlalchemy.orm import Session

from swanpath.domain.errors import SwanpathError
from swanpath.storage.database import Database
from swanpath.storage.tables import JobRow

if TYPE_CHECKING:
    from swanpath.jobs.running import RunningJob

Run = Callable[["RunningJob"], None]
Sweep = Callable[[Database], None]

# In a session's `info`: its transaction has left a job waiting.
JOB_WAITS = "job waits"


class Priority(IntEnum):
    """A job never waits for one of a lower priority to end, nor an import for a report."""

    TRAINING = 0
    IMPORT = 1
    REPORT = 2


@dataclass(frozen=True)
class Task:
    kind: str
    run: Run
    priority: Priority
    # A dataset's jobs in one line run one at a time, in the order in which they were queued.
    line: str | None = None
    # Both run under the dataset's lock: as the job is claimed, and once it is given up.
    on_start: Callable[[Session, JobRow], None] | None = None
    on_failure: Callable[[Session, JobRow, SwanpathError], None] | None = None
    # A slow module that idle processes should load while such a job is in the queue.
    preload: str | None = None
    # The others wait while their dataset's rows are moved from an earlier release's tables.
    runs_during_upgrade: bool = False

    def enqueue(
        self,
        session: Session,
        dataset_pk: int,
        model_pk: int | None = None,
        import_pk: int | None = None,
        **arguments: Any,
    ) -> JobRow:
        """Workers are woken when the transaction commits."""
        job = JobRow(
            kind=self.kind,
            dataset_pk=dataset_pk,
            model_pk=model_pk,
            import_pk=import_pk,
            arguments=arguments,
        )
        session.add(job)
        session.flush()
        session.info[JOB_WAITS] = True
        return job


TASKS: dict[str, Task] = {}
SWEEPS: list[Sweep] = []


def task(kind: str, priority: Priority, **declared: Any) -> Callable[[Run], Task]:
    """Registers a function as the task of that kind. It may declare any other field of `Task`."""

    def register(run: Run) -> Task:
        if kind in TASKS:
            raise ValueError(f"Two tasks are of the kind {kind!r}.")
        TASKS[kind] = Task(kind, run, priority, **declared)
        return TASKS[kind]

    return register


def sweep(look: Sweep) -> Sweep:
    """Registers a function that every server calls each second, to queue work that is due."""
    SWEEPS.append(look)
    return look
