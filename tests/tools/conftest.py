"""One real server with one trained model, for the client and the commands."""

import io
import json
import sys
import threading
from dataclasses import dataclass

import pytest

from swanpath.cli.main import main
from swanpath.client import Client, SwanpathWarning, connection
from swanpath.runtime.settings import Settings
from swanpath.server.app import create_app
from swanpath.services.service import Service
from tests.support.api import run_jobs, serving
from tests.support.data import market

KEY = "secret"
QUICK = {"members": 2, "epochs": 2, "dropout_passes": 20, "interactions": False}
# Markup, HTML, an emoji code and an escape code, behind the start of a formula.
ODD = "=[bold]x<script>alert(1)<script>:smile:\x1b[31m"
SHOWN = ODD.replace("\x1b", "\\x1b")


@dataclass
class Served:
    url: str
    settings: Settings
    # No job starts while this is held.
    pause: threading.Lock

    def client(self, dataset=None):
        return Client(self.url, key=KEY, dataset=dataset)


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """Its jobs run on a thread, which spares a child process the loading of PyTorch."""
    settings = Settings(home=tmp_path_factory.mktemp("served"), api_keys=[KEY])
    service, ended, pause = Service(settings), threading.Event(), threading.Lock()

    def work():
        while not ended.wait(0.02):
            with pause:
                run_jobs(service)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    with serving(create_app(service)) as url, pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "_POLL_SECONDS", 0.03)
        yield Served(url, settings, pause)
    ended.set()
    worker.join()
    service.stop()


@pytest.fixture(scope="package")
def model(served):
    """The active one of `default`, where the weak channel is called ODD. Tests leave both alone."""
    journeys = [one | {"value": 1} if one["converted"] else one for one in market(1000)]
    for touch in (touch for journey in journeys for touch in journey["touchpoints"]):
        touch["cost"] = 0.1
        touch["channel"] = touch["channel"].replace("weak", ODD)
    with served.client() as client:
        client.send_journeys(journeys)
        with pytest.warns(SwanpathWarning):
            return client.train(**QUICK)


@pytest.fixture
def own(served, request):
    """A client of an empty dataset that is named after the test."""
    with served.client(request.node.name) as client:
        yield client


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def swanpath(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, typed=None, piped=""):
        stdin = io.TextIOWrapper(io.BytesIO((typed or piped).encode()))
        stdin.isatty = lambda: typed is not None
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys, "argv", ["swanpath", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def remote(swanpath, served, monkeypatch):
    """The same, on the server."""
    monkeypatch.setenv("SWANPATH_API_KEY", KEY)
    return lambda *arguments, **stdin: swanpath(*arguments, f"--url={served.url}", **stdin)
