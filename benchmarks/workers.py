"""Two Celery workers against one, on a Redis that is started for this."""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from benchmarks.serving import Remote, served
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market

WORKER = [sys.executable, "-m", "swanpath", "worker", "--concurrency", "1"]
# Asking takes the server's time, on the cores that the workers use.
POLL_SECONDS = 0.25


@contextmanager
def running(command: list[str], **options: Any) -> Iterator[subprocess.Popen]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def redis() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with tempfile.TemporaryDirectory() as folder, running(command, cwd=folder):
        yield f"redis://127.0.0.1:{port}/0"


def networks_a_second(remote: Remote, members: int) -> float:
    """From the first network that is stored to the last."""
    model = remote.call("POST", "/models", json={"members": members})
    seen: dict[int, float] = {}
    while model["status"] in ("queued", "running"):
        time.sleep(POLL_SECONDS)
        model = remote.call("GET", f"/models/{model['id']}")
        if stored := sum(model["workers"].values()):
            seen.setdefault(stored, time.perf_counter())
    assert model["status"] == "ready", model["error"]
    first, last = min(seen), max(seen)
    return (last - first) / (seen[last] - seen[first])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journeys", type=int, default=50_000)
    parser.add_argument("--members", type=int, default=50)
    options = parser.parse_args()
    with redis() as broker, served(broker_url=broker) as server, ExitStack() as workers:
        remote, rates = Remote(server.url), []
        remote.send(Market(MarketKind.ADDITIVE, options.journeys, seed=1).journeys())
        for count in (1, 2):
            workers.enter_context(running(WORKER, env=server.environment))
            # Until every worker has loaded PyTorch.
            while len(remote.train(members=4, epochs=1, dropout_passes=2)["workers"]) < count:
                pass
            rates.append(networks_a_second(remote, options.members))
            print(f"{count} of them: {rates[-1]:.2f} networks a second", flush=True)
    print(f"two Celery workers are {rates[1] / rates[0]:.2f} times as fast as one")


if __name__ == "__main__":
    main()
