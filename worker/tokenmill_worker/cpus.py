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
    return min(int(left[1]) * 1024, total_memory()) if left else total_memory()


def total_memory() -> int:
    """The bytes that the machine has, or fewer under a container's limit."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *memory_limits()])


def cpu_quotas(root: Path = _GROUPS, membership: Path = _MEMBERSHIP) -> Iterator[float]:
    """In cores."""
    for words in _settings("cpu", ["cfs_quota_us", "cfs_period_us"], root, membership):
        yield int(words[0]) / int(words[1])


def memory_limits(root: Path = _GROUPS, membership: Path = _MEMBERSHIP) -> Iterator[int]:
    return (int(words[0]) for words in _settings("memory", ["limit_in_bytes"], root, membership))


def memory_kills(root: Path = _GROUPS, membership: Path = _MEMBERSHIP) -> int:
    """How many processes of this one's control group the kernel has ended for lack of memory."""
    reports = (
        _read(folder / ("memory.oom_control" if is_old else "memory.events"))
        for folder, is_old in _groups("memory", root, membership)
    )
    nearest = re.search(r"(?m)^oom_kill (\d+)", "".join(reports))
    return int(nearest[1]) if nearest else 0


def _settings(controller: str, old_names: list[str], root: Path, membership: Path) -> Iterator[list[str]]:
    """The limit of each control group that has one. Version 1 has `old_names`."""
    for folder, is_old in _groups(controller, root, membership):
        if is_old:
            words = [_read(folder / f"{controller}.{name}").strip() for name in old_names]
        else:
            words = _read(folder / f"{controller}.max").split()
        if words and words[0].isdigit():
            yield words


def _groups(controller: str, root: Path, membership: Path) -> Iterator[tuple[Path, bool]]:
    """Each control group that this process is in, its ancestors included, and whether it is of version 1."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        top, group = root / controller if controllers else root, Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            yield top / folder, bool(controllers)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
