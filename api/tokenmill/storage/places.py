"""Whether two locations lead to one place, however each is spelled. Nothing here makes a request.

Where it is in doubt, the answer is yes, since callers ask before they replace something. AWS keeps `s3://B//A` apart
from `s3://B/A`, but MinIO does not.
"""

import os
import posixpath
from pathlib import Path, PurePosixPath

from tokenmill.storage.locations import absolute, is_remote, redact, scheme


def same_place(first: str, second: str) -> bool:
    """Whether both name one file or folder, which need not exist."""
    return _below(first, second) == ()


def is_inside(location: str, folder: str) -> bool:
    """Whether the location is this folder, or lies anywhere below it."""
    return _below(location, folder) is not None


def _below(location: str, folder: str) -> tuple[str, ...] | None:
    """The names that lead from the folder down to the location, or None if none do."""
    location, folder = absolute(location), absolute(folder)
    if scheme(location) != scheme(folder) or "\0" in location + folder:
        return None
    if is_remote(folder):
        inner, outer = _url_path(location), _url_path(folder)
        return inner.relative_to(outer).parts if inner.is_relative_to(outer) else None
    path, top = Path(os.path.realpath(location)), Path(os.path.realpath(folder))
    for parent in (path, *path.parents):
        if _same_on_disk(parent, top):
            return path.relative_to(parent).parts
    return None


def _url_path(url: str) -> PurePosixPath:
    """The host or bucket, and then the names, without empty ones, `.` and `..`."""
    host, _, path = redact(url).partition("://")[2].partition("/")
    return PurePosixPath(host.lower() + posixpath.normpath("/" + path.lstrip("/")))


def _same_on_disk(first: Path, second: Path) -> bool:
    """Also through a bind mount or a hard link, and on a disk that ignores case."""
    if first == second:
        return True
    try:
        # Some mounts give every file the inode number 0.
        return first.samefile(second) and first.stat().st_ino != 0
    except OSError:
        return first.name == second.name and _same_on_disk(first.parent, second.parent)
