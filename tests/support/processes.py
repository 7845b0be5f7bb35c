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
from urllib.parse import urlsplit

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
    found = (
        shutil.which(name)
        or shutil.which(name, path="/usr/sbin")
        or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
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
    """Given a certificate, it speaks only TLS."""

    def __init__(self, folder, certificate=None):
        port = free_port()
        options = ["--bind", "127.0.0.1", "--save", "", "--dir", str(folder)]
        if certificate is None:
            self.url = f"redis://127.0.0.1:{port}/0"
            self.client = redis.Redis.from_url(self.url)
            options += ["--port", str(port)]
        else:
            self.url = f"rediss://127.0.0.1:{port}/0"
            self.client = redis.Redis.from_url(self.url, ssl_cert_reqs="none")
            options += ["--port", "0", "--tls-port", str(port), "--tls-auth-clients", "no"]
            options += ["--tls-cert-file", certificate.file, "--tls-key-file", certificate.key]
        super().__init__([program("redis-server"), *options], stdout=subprocess.DEVNULL)

    def start(self):
        super().start()
        self.wait_until_it_answers(self.client.ping, redis.ConnectionError)


class Certificate:
    """For a name such as IP:127.0.0.1, from an authority of its own."""

    def __init__(self, folder, name):
        folder.mkdir()
        self.authority, self.file, self.key = (folder / f"{n}.pem" for n in ("ca", "own", "key"))
        new = [program("openssl"), "req", "-x509", "-nodes", "-newkey", "ec"]
        new += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
        for options in (
            "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
            "-subj /CN=server -keyout key.pem -out own.pem -CA ca.pem -CAkey ca.key "
            f"-addext basicConstraints=CA:FALSE -addext subjectAltName={name}",
        ):
            subprocess.run([*new, *options.split()], cwd=folder, check=True, capture_output=True)


class PgBouncer(Process):
    """In transaction mode, where each transaction gets another of the server's sessions."""

    def __init__(self, postgres_url):
        target, port = urlsplit(postgres_url), free_port()
        self.url = f"postgresql://{target.username}@127.0.0.1:{port}/pooled"
        self._folder = tempfile.TemporaryDirectory()
        (file := Path(self._folder.name, "pgbouncer.ini")).write_text(
            f"[databases]\npooled = host={target.hostname} port={target.port} "
            f"user={target.username} dbname={target.path[1:]}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        options = {"stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(self._folder.name, "nobody")
            options["user"] = "nobody"
        super().__init__([program("pgbouncer"), file], **options)

    def start(self):
        super().start()
        self.wait_until_it_answers(
            lambda: psycopg.connect(self.url).close() is None, psycopg.OperationalError
        )

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()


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
