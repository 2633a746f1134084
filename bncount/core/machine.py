"""How much memory and how many cores this process may use, also inside a container."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path


def memory_limit(root: Path = Path("/")) -> float:
    """The bytes of physical memory or, if fewer, those that the process's cgroups allow."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):  # Windows has none, but refuses an allocation that it cannot back
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    settings = _settings(root, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min(limits + [size for [size] in settings])


def usable_cores() -> int:
    """The cores that the process may run on or, if fewer, those that its CPU quota pays for."""
    return math.ceil(min(len(affinity()), cpu_quota()))


def affinity() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that the process's cgroups allow. It is read once."""
    settings = _settings(root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((time / period for time, period in settings if time > 0), default=math.inf)


def _settings(
    root: Path, controller: str, version_2: list[str], version_1: list[str]
) -> Iterator[list[int]]:
    """The numbers in the named files, for each cgroup that has them.

    A group's ancestors limit it too, and a container may see its own group as the top one.
    """
    lines = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / (controller if controllers else "")
        names, group = version_1 if controllers else version_2, Path(path.lstrip("/"))
        for folder in group, *group.parents:
            with suppress(OSError, ValueError):  # no such file, or "max"
                text = " ".join((mount / folder / name).read_text() for name in names)
                yield [int(word) for word in text.split()]
