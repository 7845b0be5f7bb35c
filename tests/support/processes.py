"""Real servers and workers, each started by the tests on a free loopback port."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psycopg
import pytest
import redis

SWANPATH = [sys.executable, "-m", "swanpath"]


def wait_until(condition, what, seconds=120):
    """The limit only ends a hang; it measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    found = shutil.which(name) or max(
        Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None
    )
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return str(found)


def environment(**settings):
    return os.environ | {f"SWANPATH_{name.upper()}": str(value) for name, value in settings.items()}


class Process:
    """In a group of its own, so that its children can be ended with it."""

    def __init__(self, command, **options):
        self.command, self.options = command, options
        self.start()

    def start(self):
        self.popen = subprocess.Popen(self.command, start_new_session=True, **self.options)

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        self.popen.wait(60)

    def kill(self):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def wait_until_it_answers(self, ask, *errors):
        def answers():
            assert self.popen.poll() is None, f"{self.command} ended"
            with suppress(*errors):
                return ask()

        wait_until(answers, f"{self.command} answers")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Server(Process):
    def __init__(self, **settings):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        super().__init__([*SWANPATH, "serve", "--port", str(port)], env=environment(**settings))

    def start(self):
        super().start()
        self.wait_until_it_answers(lambda: self.http.get("/health"), httpx.TransportError)


class Worker(Process):
    def __init__(self, **settings):
        super().__init__([*SWANPATH, "worker", "--concurrency", "1"], env=environment(**settings))


class Redis(Process):
    def __init__(self, folder):
        port = free_port()
        self.url = f"redis://127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url)
        options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", str(folder)]
        super().__init__([program("redis-server"), *options], stdout=subprocess.DEVNULL)

    def start(self):
        super().start()
        self.wait_until_it_answers(self.client.ping, redis.ConnectionError)


@contextmanager
def postgres_server():
    """Yields a URL that lacks only the name of a database."""
    initdb, port = Path(program("initdb")).resolve(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        data = ["-D", f"{folder}/data"]
        setup = ["-U", "swanpath", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *data, *setup], check=True, **options)
        listen = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        url = f"postgresql://swanpath@127.0.0.1:{port}/"
        with Process([initdb.with_name("postgres"), *data, *listen], **options) as server:
            server.wait_until_it_answers(
                lambda: psycopg.connect(url + "postgres").close() is None, psycopg.OperationalError
            )
            yield url
            server.stop(signal.SIGINT)
