"""Files on a disk."""

import errno
import fcntl
import io
import mmap
import os
import shutil
import stat as modes
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from tokenmill.errors import TO_RESUME, NotFoundError, StorageError, TransientError
from tokenmill.storage import progress, roots
from tokenmill.storage.locations import Entry, Skip

TEMPORARY_SUFFIX = ".tokenmill-tmp"
_LARGE_READ = 1 << 16
# The most that one call reads or writes, so that a large transfer reports more than once.
_MAX_TRANSFER = 16 << 20
_TRANSIENT = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.ENFILE, errno.ENOTCONN}
_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.ENOSYS}


def explain(error: OSError, verb: str, path: str) -> StorageError:
    problem = f"Cannot {verb} {path}: {error.strerror or error}."
    if verb == "read" and error.errno in (errno.ENOENT, errno.ENOTDIR):
        return NotFoundError(f"{path} does not exist.")
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(f"{problem} Free some space. {TO_RESUME}")
    # A writer misses its temporary file when another run cleared the folder.
    return TransientError(problem) if error.errno in {*_TRANSIENT, errno.ENOENT} else StorageError(problem)


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(error, verb, path) from error


def stat(path: str) -> Entry:
    try:
        return _entry(path, os.stat(path))
    except OSError as error:
        raise explain(error, "read", path) from error


def _entry(path: str, status: os.stat_result) -> Entry:
    if modes.S_ISDIR(status.st_mode):
        raise NotFoundError(f"{path} is a folder, not a file.")
    if not modes.S_ISREG(status.st_mode):
        raise StorageError(f"{path} is a pipe or a device, which cannot be read twice. Save its data to a file.")
    return Entry(path, status.st_size, str(status.st_mtime_ns))


def walk(folder: str, skip: Skip, above: tuple[str, ...] = ()) -> Iterator[Entry]:
    real = os.path.realpath(folder)
    if real in above or not os.path.isdir(folder):
        return
    with explained("read", folder), os.scandir(folder) as children:
        # With the slash, the order is that of whole paths, as on S3.
        names = sorted(child.name + "/" if child.is_dir() else child.name for child in children)
    for name in names:
        path = f"{folder.rstrip('/')}/{name.rstrip('/')}"
        if name.endswith(TEMPORARY_SUFFIX) or skip(path, name.endswith("/")):
            continue
        roots.check(path)
        progress.report()
        if name.endswith("/"):
            yield from walk(path, skip, (*above, real))
            continue
        try:
            yield stat(path)
        except NotFoundError:
            # A file may be removed while we list. A link to nothing is data that is missing.
            if os.path.islink(path):
                raise NotFoundError(f"{path} is a link to a file that does not exist.") from None


def list_folder(folder: str) -> Generator[tuple[str, bool], None, None]:
    with explained("read", folder), os.scandir(folder) as children:
        for child in children:
            # Unlike `is_dir`, this does not raise for a link that leads in a circle.
            yield child.name, os.path.isdir(child) if child.is_symlink() else child.is_dir()


def _open(path: str, flags: int) -> int:
    # Without O_NONBLOCK, opening a pipe would wait for its writer before we could refuse it.
    return os.open(path, flags | os.O_NONBLOCK)


class PinnedFile(io.FileIO):
    """Checks the version after every read, so that no byte of a changed file is ever handed out."""

    def __init__(self, entry: Entry, *, latest: bool = False) -> None:
        """With `latest`, the version is the one that it opens, which may have replaced the entry's."""
        try:
            super().__init__(entry.location, opener=_open)
            self._entry = _entry(entry.location, os.fstat(self.fileno())) if latest else entry
        except OSError as error:
            raise explain(error, "read", entry.location) from error

    def readinto(self, buffer: Any) -> int:
        try:
            count = super().readinto(memoryview(buffer).cast("B")[:_MAX_TRANSFER])
            status = os.fstat(self.fileno())
            if count and count >= _LARGE_READ and hasattr(os, "posix_fadvise"):
                # The disk fetches what comes next while the caller works on this.
                os.posix_fadvise(self.fileno(), self.tell(), 2 * count, os.POSIX_FADV_WILLNEED)
        except OSError as error:
            raise explain(error, "read", self._entry.location) from error
        if status.st_size != self._entry.size or str(status.st_mtime_ns) != self._entry.version:
            raise self._entry.changed()
        progress.report()
        return count or 0

    def readall(self) -> bytes:
        return io.RawIOBase.readall(self)


def read(path: str) -> bytes:
    progress.report()
    with explained("read", path), open(stat(path).location, "rb") as file:
        return file.read()


def read_range(path: str, start: int, length: int) -> bytes:
    with io.BufferedReader(PinnedFile(stat(path), latest=True)) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(start)
        return file.read(max(0, min(length, size - start)))


def map_file(path: str) -> mmap.mmap | bytes:
    if stat(path).size == 0:
        return b""
    with explained("read", path), open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def map_stretch(path: str, start: int, length: int) -> memoryview:
    stop = min(start + length, stat(path).size)
    if stop <= start:
        return memoryview(b"")
    first = start - start % mmap.ALLOCATIONGRANULARITY
    with explained("read", path), open(path, "rb") as file:
        if sys.platform == "linux":
            # This loads the pages without a copy. A fault is an error here, where in the mapping it would be a signal.
            with open(os.devnull, "wb") as nowhere:
                os.sendfile(nowhere.fileno(), file.fileno(), first, stop - first)
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        return memoryview(mmap.mmap(file.fileno(), stop - first, flags, mmap.PROT_READ, offset=first))[start - first :]


class _WrittenFile(io.FileIO):
    def write(self, data: Any) -> int:
        progress.report()
        return super().write(memoryview(data).cast("B")[:_MAX_TRANSFER])


@contextmanager
def create(path: str, *, exclusive: bool = False, durable: bool = True) -> Iterator[BinaryIO]:
    folder = os.path.dirname(path)
    taken = False
    with explained("write", path):
        os.makedirs(folder, exist_ok=True)
        with _temporary(folder) as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            if exclusive:
                taken = not _link(file.name, path)
            else:
                os.replace(file.name, path)
        if durable:
            _sync_folder(folder)
    if taken:
        raise FileExistsError(path)


@contextmanager
def create_piece(work: str, offset: int) -> Iterator[BinaryIO]:
    with explained("write", work):
        os.makedirs(os.path.dirname(work), exist_ok=True)
        with io.BufferedRandom(_WrittenFile(os.open(work, os.O_RDWR | os.O_CREAT, 0o666), "r+")) as file:
            # Unless a range is locked, an NFS client writes back whole pages, over the edge of another host's piece.
            with suppress(OSError):
                fcntl.lockf(file, fcntl.LOCK_SH, 1, offset)
            file.seek(offset)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(os.path.dirname(work))


def assemble(work: str, path: str) -> None:
    # Not a rename, after which a late writer would start a new file with one piece in it.
    if not os.path.lexists(path):
        with suppress(FileExistsError):
            link(work, path, exclusive=True)


def link(source: str, path: str, *, exclusive: bool = False) -> None:
    source = os.path.realpath(stat(source).location)
    folder = os.path.dirname(path)
    new = path if exclusive else _temporary_name(folder)
    with explained("write", path):
        os.makedirs(folder, exist_ok=True)
        try:
            os.link(source, new)
        except FileExistsError:
            return
        except OSError as error:
            if error.errno not in (*_NO_HARD_LINKS, errno.EXDEV, errno.EMLINK):
                raise
        else:
            if not exclusive:
                os.replace(new, path)
                # Renaming does nothing where both names are one file already.
                remove(new)
            return _sync_folder(folder)
    with explained("read", source):
        old = io.FileIO(source)
    with old, create(path, exclusive=exclusive) as file:
        shutil.copyfileobj(old, file, _MAX_TRANSFER)


def _temporary_name(folder: str) -> str:
    return f"{folder}/.{os.urandom(8).hex()}{TEMPORARY_SUFFIX}"


@contextmanager
def _temporary(folder: str) -> Iterator[BinaryIO]:
    """A new hidden file, locked for as long as its writer lives."""
    while True:
        path = _temporary_name(folder)
        try:
            with io.BufferedRandom(_WrittenFile(path, "x+")) as file:
                with suppress(OSError):  # Some network file systems have no locks.
                    fcntl.flock(file, fcntl.LOCK_EX)
                # Until it was locked, `clear_temporary` could take it for a leftover.
                if os.path.exists(path):
                    yield file
                    return
        finally:
            with suppress(OSError):
                os.unlink(path)


def _link(source: str, path: str) -> bool:
    try:
        os.link(source, path)
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        if os.path.lexists(path):
            return False
        os.rename(source, path)
    return True


def _sync_folder(folder: str) -> None:
    """Make the rename last, so that after a power cut no marker is found without its files."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    with explained("remove", path), suppress(FileNotFoundError):
        os.unlink(path)


def remove_empty_folders(folder: str) -> None:
    for path, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(path)


def clear_temporary(folder: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as children:
        for child in children:
            if child.name.endswith(TEMPORARY_SUFFIX) and child.is_file(follow_symlinks=False):
                with suppress(OSError), open(child.path, "r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.unlink(child.path)
