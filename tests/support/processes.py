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
import psutil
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


def signal_all(processes, how):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(how)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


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

    @property
    def is_alive(self):
        return self.popen.poll() is None

    def children(self):
        return psutil.Process(self.popen.pid).children(recursive=True)

    @contextmanager
    def frozen(self):
        """Its sockets stay open, and nothing answers on them."""
        self.popen.send_signal(signal.SIGSTOP)
        children = self.children()
        try:
            signal_all(children, signal.SIGSTOP)
            yield
        finally:
            signal_all(children, signal.SIGCONT)
            self.popen.send_signal(signal.SIGCONT)

    def kill(self):
        if self.is_alive:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def wait_until_it_answers(self, ask, *errors):
        def answers():
            assert self.is_alive, f"{self.command} ended"
            with suppress(*errors):
                return ask()

        wait_until(answers, f"{self.command} answers")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def _options(log, scratch, settings):
    temporary = {"TMPDIR": str(scratch)} if scratch else {}
    return {"env": environment(**settings) | temporary, "stdout": log, "stderr": log}


class Server(Process):
    def __init__(self, log=None, scratch=None, **settings):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        command = [*SWANPATH, "serve", "--port", str(port)]
        super().__init__(command, **_options(log, scratch, settings))

    def start(self):
        super().start()
        self.wait_until_it_answers(lambda: self.http.get("/health"), httpx.TransportError)


class Worker(Process):
    def __init__(self, log=None, scratch=None, **settings):
        command = [*SWANPATH, "worker", "--concurrency", "1"]
        super().__init__(command, **_options(log, scratch, settings))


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


class Postgres(Process):
    """Its URL lacks only the name of a database."""

    def __init__(self):
        initdb, port = Path(program("initdb")).resolve(), free_port()
        self._folder = tempfile.TemporaryDirectory()
        folder = self._folder.name
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        data = ["-D", f"{folder}/data"]
        setup = ["-U", "swanpath", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *data, *setup], check=True, **options)
        listen = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        self.url = f"postgresql://swanpath@127.0.0.1:{port}/"
        super().__init__([initdb.with_name("postgres"), *data, *listen], **options)

    def start(self):
        super().start()
        self.wait_until_it_answers(
            lambda: psycopg.connect(self.url + "postgres").close() is None, psycopg.OperationalError
        )

    def stop(self, how=signal.SIGINT):
        super().stop(how)

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()


@contextmanager
def postgres_server():
    with Postgres() as server:
        yield server.url
