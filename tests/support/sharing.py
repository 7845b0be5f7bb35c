"""A job that shares out its work, for real processes. Each number leaves a note of who did it."""

import os
from pathlib import Path

from swanpath.jobs.registry import Priority, Task
from swanpath.storage.tables import FeatureRow
from tests.support.processes import wait_until


def _do(job, number):
    """Says that it has begun, and waits until the test lets it go on."""
    folder, role = Path(job.claim.arguments["folder"]), job.claim.kind
    (folder / f"{role} {os.getpid()}").touch()
    wait_until(lambda: job.checkpoint() or (folder / "go").exists(), "it may go on")
    with job.write() as session:
        session.add(FeatureRow(dataset_pk=job.claim.dataset_pk, name=str(number), kind=role))


def _lead(job):
    with job.helped_by(HELP, 12, **job.claim.arguments) as numbers:
        for number in numbers:
            _do(job, number)
    with job.finish():
        pass


def _help(job):
    for number in job.shares():
        _do(job, number)


LEAD, HELP = Task("lead", _lead, Priority.IMPORT), Task("help", _help, Priority.IMPORT)


def teach_new_processes(folder, monkeypatch):
    """Has every Python process that starts from now on register the two tasks."""
    (folder / "sitecustomize.py").write_text(
        "from swanpath.jobs.registry import TASKS\n"
        "from tests.support.sharing import HELP, LEAD\n"
        "TASKS.update(lead=LEAD, help=HELP)\n"
    )
    paths = [str(folder), str(Path(__file__).parents[2])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths), prepend=os.pathsep)
