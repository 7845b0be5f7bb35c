"""A job's helpers in real processes, one of which is killed."""

import os
import signal

import pytest

from tests.support import sharing
from tests.support.api import ok
from tests.support.installation import Installation
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("with_celery", [False, True])
def test_a_second_process_helps_and_what_it_leaves_is_done(
    tmp_path, with_celery, monkeypatch, request
):
    sharing.teach_new_processes(tmp_path, monkeypatch)
    settings = {"home": tmp_path}
    if with_celery:
        settings["database_url"] = request.getfixturevalue("postgres_url")
        settings["broker_url"] = request.getfixturevalue("redis_server").url

    def working(role):
        return [int(file.name.split()[1]) for file in tmp_path.glob(f"{role} *")]

    with Installation(tmp_path, **settings) as site:
        site.settings |= {"workers": 2, "lease_seconds": 3}
        site.bring_up(workers=2 * with_celery)
        ok(site.http.patch("/datasets/default", json={}))
        with site.database.write() as session:
            sharing.LEAD.enqueue(session, 1, folder=str(tmp_path))
        (helper,) = wait_until(lambda: working("help"), "another process helps")
        os.kill(helper, signal.SIGKILL)
        (tmp_path / "go").touch()
        site.wait_until_idle()
        assert site.count("features") == 12
        assert len(site.lines(message="Job started", kind="lead")) == 1
        assert site.count("shares") == 0
