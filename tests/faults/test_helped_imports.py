"""An import on two Celery workers, one of which is killed while it has a batch."""

import os
import signal

import pytest

from tests.support.api import ok
from tests.support.events import as_csv, busy_log
from tests.support.files import read, start_import, stored
from tests.support.installation import Installation
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow

# Each process makes small batches. It names itself before its second, and waits for the test.
SITE = """
import itertools, os, pathlib, time
from swanpath.ingest import spill
from swanpath.storage import pieces
from swanpath.tasks import batches

spill.ROWS_PER_BATCH, pieces.LOOSE_SIZE, pieces.PARTITION_SIZE = 10, 6, 12
folder, prepared, calls = pathlib.Path(__file__).parent, batches._prepared, itertools.count()

def held_up(job, *arguments):
    if next(calls):
        (folder / f"{job.claim.kind} {os.getpid()}").touch()
        while not (folder / "go").exists():
            time.sleep(0.05)
    return prepared(job, *arguments)

batches._prepared = held_up
"""


@pytest.mark.parametrize("victim", ["help-import", "import"])
def test_an_import_is_whole_whichever_worker_is_killed(
    tmp_path, victim, postgres_url, redis_server, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(SITE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    log = as_csv(*busy_log(60))

    def working(kind):
        return [int(file.name.split()[1]) for file in tmp_path.glob(f"{kind} *")]

    settings = {"home": tmp_path, "database_url": postgres_url, "broker_url": redis_server.url}
    with Installation(tmp_path, **settings) as site:
        site.settings |= {"lease_seconds": 3}
        site.bring_up(workers=2)
        import_id = start_import(site.http, log)
        wait_until(lambda: working("import") and working("help-import"), "each has stored a batch")
        assert stored(site.http) == []
        os.kill(working(victim)[0], signal.SIGKILL)
        (tmp_path / "go").touch()
        site.wait_until_idle()
        done, expected = ok(site.http.get(f"/imports/{import_id}")), read(log)
        assert (done["status"], done["events"]) == ("ready", expected.events)
        assert len(stored(site.http)) == done["journeys"] == expected.journeys
        assert set(done["warnings"]) == set(expected.warnings)
        assert (site.count("upload_chunks"), site.count("shares")) == (0, 0)
