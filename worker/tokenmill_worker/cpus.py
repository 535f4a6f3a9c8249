"""How many cores, and how much memory, this process may really use."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores that it may run on, or fewer under a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(math.ceil(quota) for quota in cpu_quotas())])


def usable_memory() -> int:
    """The bytes that the machine has left, mapped files included, or fewer under a container's limit."""
    left = re.search(r"MemAvailable: +(\d+) kB", _read(Path("/proc/meminfo")))
    return min(
        [int(left[1]) * 1024 if left else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *memory_limits()]
    )


def cpu_quotas(root: Path = _GROUPS, membership: Path = _MEMBERSHIP) -> Iterator[float]:
    """In cores."""
    for words in _settings("cpu", ["cfs_quota_us", "cfs_period_us"], root, membership):
        yield int(words[0]) / int(words[1])


def memory_limits(root: Path = _GROUPS, membership: Path = _MEMBERSHIP) -> Iterator[int]:
    return (int(words[0]) for words in _settings("memory", ["limit_in_bytes"], root, membership))


def _settings(controller: str, old_names: list[str], root: Path, membership: Path) -> Iterator[list[str]]:
    """The limit of each control group that this process is in, its ancestors included. Version 1 has `old_names`."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                words = _read(root / folder / f"{controller}.max").split()
            elif controller in controllers.split(","):
                words = [_read(root / controller / folder / f"{controller}.{name}").strip() for name in old_names]
            else:
                continue
            if words and words[0].isdigit():
                yield words


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
