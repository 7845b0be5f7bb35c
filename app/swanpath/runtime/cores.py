"""How many cores this process may keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """A container sees all of its machine's cores, and is throttled beyond its quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *(math.ceil(quota) for quota in _quotas(root) if quota > 0)])


def _quotas(root: Path) -> Iterator[float]:
    """In cores, of its control group and of those above it. Version 1 has -1 for no limit."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:
            mount, names = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may be told its path on the machine, and yet have its group at the top.
        own = PurePosixPath(path.lstrip("/"))
        for folder in (root / mount / group for group in (own, *own.parents)):
            with suppress(OSError, ValueError):  # No such file, or `max`.
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                yield int(quota) / int(period)
