"""The only door to files and objects: paths, s3://, hf://, https:// and http://.

Failures are NotFoundError, TransientError (worth another try) or StorageError. A function that is given an `Entry`
reads that very version, and raises InputError if the file has changed. Given a location, it reads whichever version is
there, so another run may replace the file meanwhile.
"""

import io
import mmap
import shutil
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from importlib import import_module
from typing import BinaryIO, Protocol, cast

from tokenmill.errors import NotFoundError, UsageError
from tokenmill.storage import local, remote
from tokenmill.storage.locations import Entry, Skip, absolute, is_remote, is_web, join, name, redact, scheme
from tokenmill.storage.patterns import Pattern, is_pattern
from tokenmill.storage.places import is_inside, same_place
from tokenmill.storage.progress import reporting
from tokenmill.storage.roots import check, confine, current_roots, unconfined

__all__ = [
    "Entry",
    "absolute",
    "assemble",
    "check",
    "clear_temporary",
    "confine",
    "create",
    "create_piece",
    "current_roots",
    "exists",
    "glob",
    "is_inside",
    "is_pattern",
    "is_remote",
    "is_web",
    "join",
    "link",
    "list_folder",
    "map_file",
    "map_stretch",
    "name",
    "open_read",
    "read",
    "read_range",
    "read_stretch",
    "redact",
    "remove",
    "remove_empty_folders",
    "reporting",
    "same_place",
    "stat",
    "unconfined",
    "walk",
    "write",
]

# Imported on first use, so that a local job never loads a network client.
_REMOTE_BACKENDS = {"s3": "s3", "hf": "hub", "https": "web", "http": "web"}
_WRITABLE = ("", "s3")
_BUFFER_SIZE = 1 << 15


class _Backend(Protocol):
    """A module for one kind of location. `local` and `s3` also write; all but `local` fetch ranges."""

    def stat(self, location: str, /) -> Entry: ...
    def walk(self, folder: str, skip: Skip, /) -> Iterator[Entry]: ...
    def list_folder(self, folder: str, /) -> Generator[tuple[str, bool], None, None]: ...
    def fetch(self, entry: Entry, start: int, stop: int, /) -> remote.Chunks: ...
    def read(self, location: str, /) -> bytes: ...
    def read_range(self, location: str, start: int, length: int, /) -> bytes: ...
    def create(self, location: str, /, *, exclusive: bool, durable: bool) -> AbstractContextManager[BinaryIO]: ...
    def create_piece(self, work: str, offset: int, /) -> AbstractContextManager[BinaryIO]: ...
    def assemble(self, work: str, location: str, /) -> None: ...
    def link(self, source: str, location: str, /) -> None: ...
    def remove(self, location: str, /) -> None: ...


def _backend(location: str) -> _Backend:
    check(location)
    kind = scheme(location)
    if not kind:
        return cast(_Backend, local)
    if kind not in _REMOTE_BACKENDS:
        raise UsageError(f"{redact(location)}: {kind}:// is not supported. Use a path, s3://, hf:// or https://.")
    return cast(_Backend, import_module(f"{__name__}.{_REMOTE_BACKENDS[kind]}"))


def _writable(location: str) -> _Backend:
    if scheme(location) not in _WRITABLE:
        raise UsageError(f"Cannot write {redact(location)}. Results go to a folder or to s3://.")
    if not is_remote(location):
        # Writing or removing acts on the folder, wherever a link of that name may point.
        check(location.rpartition("/")[0] or "/")
    elif not {"", ".", ".."}.isdisjoint(location.split("/")[3:]):
        # MinIO drops these when it writes but not when it lists, so a job would not see the files that it replaces.
        raise UsageError(
            f"Cannot write {redact(location)}: servers differ on what //, /./ and /../ mean. Leave them out."
        )
    return _backend(location)


def stat(location: str) -> Entry:
    """Raises NotFoundError for a folder too."""
    return _backend(location).stat(location)


def exists(location: str) -> bool:
    """Whether there is a file, not a folder, at this location."""
    try:
        stat(location)
    except NotFoundError:
        return False
    return True


def walk(folder: str, *, skip: Skip = lambda location, is_folder: False) -> Iterator[Entry]:
    """Every file below a folder, sorted by path. A missing folder has none."""
    return _backend(folder).walk(folder, skip)


def list_folder(folder: str) -> Generator[tuple[str, bool], None, None]:
    """The names in a folder on a disk or S3, each with whether it is a folder. They come as they are read, unsorted."""
    if scheme(folder) not in _WRITABLE:
        raise UsageError(f"Cannot list the folders in {redact(folder)}. Only a disk and s3:// are listed.")
    return _backend(folder).list_folder(folder)


def glob(pattern: str, *, skip: Skip = lambda location, is_folder: False) -> Iterator[Entry]:
    """The files that match, and those below the folders that match, sorted by path."""
    parsed = Pattern(pattern)
    return walk(parsed.folder, skip=lambda *found: not parsed.admits(*found) or skip(*found))


def read(source: str | Entry) -> bytes:
    if isinstance(source, str) and scheme(source) in _WRITABLE:
        # Such a file may be replaced at any time, and one request gives one whole version.
        return _backend(source).read(source)
    entry = source if isinstance(source, Entry) else stat(source)
    return read_range(entry, 0, entry.size)


def read_range(source: str | Entry, start: int, length: int) -> bytes:
    """Fewer bytes come back only at the end of the file."""
    if isinstance(source, str) and scheme(source) in _WRITABLE:
        return _backend(source).read_range(source, start, length)
    entry = source if isinstance(source, Entry) else stat(source)
    with open_read(entry) as file:
        file.seek(start)
        return file.read(max(0, min(length, entry.size - start)))


def read_stretch(location: str, start: int, buffer: memoryview) -> int:
    """Fill a buffer from a file that never changes, on S3 with one request. Returns the count of bytes that it had."""
    if scheme(location) == "s3":
        data = read_range(location, start, len(buffer))
        buffer[: len(data)] = data
        return len(data)
    with open_read(location) as file:
        # Past the file's buffer, which would read far ahead of a short stretch.
        file.raw.seek(start, io.SEEK_SET)
        filled = 0
        while filled < len(buffer) and (count := file.raw.readinto(buffer[filled:])):
            filled += count
        return filled


def open_read(source: str | Entry, *, until: int = 0) -> io.BufferedReader:
    """A seekable file. A remote one is fetched by ranges as it is read, and up to byte `until` in one request."""
    entry = source if isinstance(source, Entry) else stat(source)
    backend = _backend(entry.location)
    if is_remote(entry.location):
        return io.BufferedReader(remote.RemoteFile(entry, backend.fetch, until), _BUFFER_SIZE)
    return io.BufferedReader(local.PinnedFile(entry, latest=isinstance(source, str)), _BUFFER_SIZE)


def map_file(location: str) -> mmap.mmap | bytes:
    """A local file is mapped; a remote one is fetched whole."""
    check(location)
    return read(location) if is_remote(location) else local.map_file(location)


def map_stretch(location: str, start: int, length: int) -> memoryview:
    """Map some bytes of a local file, and load them now. Fewer come back only at the end of the file."""
    check(location)
    return local.map_stretch(location, start, length)


def create(location: str, *, durable: bool = True) -> AbstractContextManager[BinaryIO]:
    """A seekable file that appears whole when the block ends well, and otherwise not at all.

    Without `durable` it is not synced, and a power cut may damage it. That suits scratch files that have a checksum.
    """
    return _writable(location).create(location, exclusive=False, durable=durable)


def create_piece(work: str, offset: int) -> AbstractContextManager[BinaryIO]:
    """A file for the bytes from `offset` on of a large file, to be written in order. They last if the block ends well.

    Many hosts may write pieces at once, and may write one again with the same bytes. All are kept at or below `work`,
    until the caller removes them. On a disk the file is the one that all pieces share, positioned at `offset`.
    """
    return _writable(work).create_piece(work, offset)


def assemble(work: str, location: str) -> None:
    """Make the file appear whole from its pieces, which lie on the same kind of storage. NotFoundError if none does.

    A file that is there already stays as it is: a late call may find only some of the pieces.
    """
    _writable(location)
    _backend(work).assemble(work, location)


def link(source: str, location: str) -> None:
    """Give a file that never changes a second place: by a hard link or a copy on the server, or else a plain copy."""
    backend = _writable(location)
    if _backend(source) is backend:
        return backend.link(source, location)
    entry = stat(source)
    with open_read(entry, until=entry.size) as old, create(location) as new:
        shutil.copyfileobj(old, new, remote.CHUNK_SIZE)


def write(location: str, data: bytes | bytearray | memoryview, *, exclusive: bool = False) -> bool:
    """Write a whole file. With `exclusive`, one that exists is left as it is, and the result is False."""
    try:
        with _writable(location).create(location, exclusive=exclusive, durable=True) as file:
            file.write(data)
    except FileExistsError:
        return False
    return True


def remove(location: str) -> None:
    """Remove a file, if there is one."""
    _writable(location).remove(location)


def remove_empty_folders(folder: str) -> None:
    """Remove a folder and those below it, as far as they hold no file."""
    check(folder)
    if not is_remote(folder):
        local.remove_empty_folders(folder)


def clear_temporary(folder: str) -> None:
    """Remove the unfinished files that killed writers left in this folder. Those of living writers stay."""
    check(folder)
    if not is_remote(folder):
        with local.explained("read", folder):
            local.clear_temporary(folder)
