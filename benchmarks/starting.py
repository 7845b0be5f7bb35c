"""How long `swanpath --help` takes, beside a Python that does nothing."""

import statistics
import subprocess
import sys
import time


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    rounds = [(seconds("-m", "swanpath", "--help"), seconds("-c", "")) for _ in range(15)]
    ours, bare = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"swanpath --help: {ours:.2f} s; Python alone: {bare:.2f} s")


if __name__ == "__main__":
    main()
