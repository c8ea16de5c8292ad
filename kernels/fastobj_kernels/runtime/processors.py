"""How many processors this process may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_MOUNT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def quota_of(group: Path) -> float | None:
    """The processors' worth of time that a cgroup of version 2 or 1 may take, if it is limited."""
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        if (group / "cpu.max").exists():
            time, period = map(int, (group / "cpu.max").read_text().split())
        else:
            time, period = (int((group / f"cpu.cfs_{name}_us").read_text()) for name in ("quota", "period"))
        return time / period if time > 0 else None
    return None


def _own_groups() -> list[Path]:
    """The process's cgroup and those above it. A container sees its own at the top, and a batch job further down."""
    groups = [_MOUNT, _MOUNT / "cpu"]
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups += [_MOUNT / ("cpu" if controllers else "") / group for group in (own, *own.parents)]
    return groups


@cache
def quota() -> int | None:
    """The tightest one, rounded up."""
    return min(map(math.ceil, filter(None, map(quota_of, _own_groups()))), default=None)


def available() -> int:
    """Under the quota and the calling thread's affinity, which may have changed since Numba counted."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, quota() or allowed)
