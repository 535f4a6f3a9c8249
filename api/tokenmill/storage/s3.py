"""Objects on S3, or on a server like it. A version is the ETag."""

import base64
import hashlib
import io
import os
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, cast

from tokenmill.errors import NotFoundError, StorageError
from tokenmill.storage import local, multipart, progress, remote
from tokenmill.storage.locations import Entry, Skip
from tokenmill.storage.multipart import Range
from tokenmill.storage.s3_client import ConditionError, call, calling

_PART_SIZE = 16 << 20
# The server tells nothing while it copies a part, so parts stay small enough to show progress.
_COPIED_PART_SIZE = 128 << 20
_PARTS_AT_ONCE = 4

# Gives the bytes of a part, or the range that the server is to copy.
_Part = Callable[[], bytes] | Range


def stat(location: str) -> Entry:
    if location.endswith("/") or location.count("/") < 3:
        raise NotFoundError(f"{location} is a folder, not a file.")
    answer = call("read", location, "head_object")
    return Entry(location, answer["ContentLength"], answer["ETag"].strip('"'))


def walk(folder: str, skip: Skip) -> Iterator[Entry]:
    folder = folder.rstrip("/")
    pruner = remote.Pruner(folder, skip)
    if _is_directory_bucket(folder):
        # It lists in no order, and cannot start after a key.
        return pruner.prune(sorted(_list(folder, None), key=lambda entry: entry.location))
    return pruner.prune(_list(folder, pruner))


def _list(folder: str, pruner: remote.Pruner | None) -> Iterator[Entry]:
    """Jumps past a folder that the pruner is leaving out."""
    root = "/".join(folder.split("/")[:3]) + "/"
    start: dict[str, str] = {}
    while True:
        page = _list_page(folder, **start)
        key = ""
        for each in page.get("Contents", ()):
            # Consoles mark a folder with an empty object whose key ends in a slash.
            if not (key := each["Key"]).endswith("/"):
                yield Entry(root + key, each["Size"], each["ETag"].strip('"'))
        if not page.get("IsTruncated"):
            return
        start = {"ContinuationToken": page["NextContinuationToken"]}
        if pruner and pruner.is_skipped(root + key):
            past_folder = pruner.skipped_folder.removeprefix(root) + "\U0010ffff"
            start = {"StartAfter": past_folder} if past_folder > key else start


def list_folder(folder: str) -> Generator[tuple[str, bool], None, None]:
    start: dict[str, str] = {}
    while True:
        page = _list_page(folder.rstrip("/"), Delimiter="/", **start)
        yield from ((each["Prefix"][:-1].rpartition("/")[2], True) for each in page.get("CommonPrefixes", ()))
        yield from ((each["Key"].rpartition("/")[2], False) for each in page.get("Contents", ()))
        if not page.get("IsTruncated"):
            return
        start = {"ContinuationToken": page["NextContinuationToken"]}


def _list_page(folder: str, **arguments: str) -> Any:
    def ask() -> Any:
        with calling("list", folder) as (client, bucket, key):
            return client.list_objects_v2(Bucket=bucket, Prefix=key and f"{key}/", **arguments)

    return remote.retry(ask)


def fetch(entry: Entry, start: int, stop: int) -> remote.Chunks:
    try:
        with calling("read", entry.location) as (client, bucket, key):
            answer = client.get_object(
                Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}", IfMatch=f'"{entry.version}"'
            )
            with closing(answer["Body"]) as body:
                if answer["ETag"].strip('"') != entry.version:
                    raise entry.changed()
                yield from body.iter_chunks(remote.CHUNK_SIZE)
    except ConditionError:
        raise entry.changed() from None


def read(location: str, **arguments: str) -> bytes:
    def ask() -> bytes:
        with calling("read", location) as (client, bucket, key), io.BytesIO() as data:
            for chunk in client.get_object(Bucket=bucket, Key=key, **arguments)["Body"].iter_chunks(remote.CHUNK_SIZE):
                data.write(chunk)
                progress.report()
            return data.getvalue()

    return remote.retry(ask)


def read_range(location: str, start: int, length: int) -> bytes:
    # The server answers a range that starts past the end with a failed condition.
    with suppress(ConditionError):
        return read(location, Range=f"bytes={start}-{start + length - 1}") if length > 0 else b""
    return b""


def create(location: str, *, exclusive: bool = False, durable: bool = True) -> AbstractContextManager[BinaryIO]:
    return _spooled(location, lambda size: "", exclusive)


def create_piece(work: str, offset: int) -> AbstractContextManager[BinaryIO]:
    # The end is in the name, or an empty piece would replace the one that starts at the same place.
    return _spooled(work, lambda size: f"/{offset:016}-{offset + size:016}", False)


@contextmanager
def _spooled(location: str, suffix: Callable[[int], str], exclusive: bool) -> Iterator[BinaryIO]:
    """A temporary file that is uploaded when the block ends well."""
    lock = threading.Lock()

    def take(start: int, length: int) -> bytes:
        with lock:
            spool.seek(start)
            return spool.read(length)

    try:
        with (
            local.explained("write", f"a copy of {location} in the temporary folder (TMPDIR)"),
            tempfile.SpooledTemporaryFile(_PART_SIZE) as spool,
        ):
            yield cast(BinaryIO, spool)
            size = spool.seek(0, os.SEEK_END)
            step = max(_PART_SIZE, size // multipart.MAX_PARTS + 1)
            _upload(location + suffix(size), [partial(take, at, step) for at in range(0, size, step)], exclusive)
    except ConditionError:
        raise FileExistsError(location) from None


def assemble(work: str, location: str) -> None:
    pieces = list(walk(work, lambda found, is_folder: is_folder))
    # Asked after the listing, which another assembler may have been clearing.
    if _exists(location):
        return
    ranges, end = [], 0
    for piece in pieces:
        start = int(piece.location.rpartition("/")[2].partition("-")[0])
        if start > end:
            raise NotFoundError(f"{work} lacks the piece at byte {end:,} of {location}.")
        ranges.append(Range(piece.location, end - start, piece.size))
        end = max(end, start + piece.size)
    if not pieces:
        raise NotFoundError(f"{work} holds no piece of {location}.")
    try:
        _join(ranges, location, f"{work}/joined", exclusive=True)
    except (ConditionError, NotFoundError):
        if not _exists(location):
            raise


def _exists(location: str) -> bool:
    with suppress(NotFoundError):
        return bool(stat(location))
    return False


def link(source: str, location: str) -> None:
    _join([Range(source, 0, stat(source).size)], location, "", exclusive=False)


def _join(ranges: list[Range], location: str, scratch: str, *, exclusive: bool) -> None:
    """The server copies every part that is one range. Ranges too short to be a part pass through here."""
    size = max(_COPIED_PART_SIZE, sum(stop - start for _, start, stop in ranges) // multipart.MAX_PARTS + 1)
    parts = list(multipart.cut(ranges, min(size, multipart.MAX_PART - multipart.MIN_PART)))
    if len(parts) > multipart.MAX_PARTS:
        joined = []
        for at in range(0, len(parts), multipart.MAX_PARTS):
            group = parts[at : at + multipart.MAX_PARTS]
            _upload(f"{scratch}/{at}", [_part(each) for each in group], False)
            joined.append(Range(f"{scratch}/{at}", 0, sum(stop - start for each in group for _, start, stop in each)))
        return _join(joined, location, f"{scratch}/joined", exclusive=exclusive)
    _upload(location, [_part(each) for each in parts], exclusive)


def _part(ranges: list[Range]) -> _Part:
    # A range of an object under the least size of a part cannot be copied.
    if len(ranges) == 1 and ranges[0].stop > multipart.MIN_PART:
        return ranges[0]
    return lambda: b"".join(read(source, Range=f"bytes={start}-{stop - 1}") for source, start, stop in ranges)


class _Body(io.BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        progress.report()
        return super().read(size)


def _body(location: str, data: bytes) -> dict[str, Any]:
    """A bucket with Object Lock wants a checksum. Nearly every server knows MD5, but a directory bucket does not."""
    if _is_directory_bucket(location):
        return {"Body": _Body(data)}
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": _Body(data), "ContentMD5": base64.b64encode(digest).decode()}


def _is_directory_bucket(location: str) -> bool:
    return location.split("/")[2].endswith(("--x-s3", "--xa-s3"))


def _upload(location: str, parts: Sequence[_Part], exclusive: bool) -> None:
    write = partial(call, "write", location)
    condition = {"IfNoneMatch": "*"} if exclusive else {}
    first = parts[0] if parts else bytes
    if len(parts) <= 1 and callable(first):
        write("put_object", **_body(location, first()), **condition)
        return
    upload = write("create_multipart_upload")["UploadId"]

    def send(number: int, part: _Part) -> dict[str, Any]:
        if callable(part):
            answer = write("upload_part", UploadId=upload, PartNumber=number, **_body(location, part()))
        else:
            source = dict(zip(("Bucket", "Key"), part.location.split("/", 3)[2:], strict=True))
            copy = {"CopySource": source, "CopySourceRange": f"bytes={part.start}-{part.stop - 1}"}
            answer = write("upload_part_copy", UploadId=upload, PartNumber=number, **copy)["CopyPartResult"]
        return {"PartNumber": number, "ETag": answer["ETag"]}

    try:
        with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
            sent = list(pool.map(send, range(1, len(parts) + 1), parts))
        write("complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": sent}, **condition)
    except BaseException:
        # The parts of an open upload are paid for, and no listing shows them.
        with suppress(StorageError), calling("write", location) as (client, bucket, key):
            client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload)
        raise


def remove(location: str) -> None:
    call("remove", location, "delete_object")
