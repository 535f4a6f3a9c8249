"""Objects on S3, or on a server like it. A version is the ETag.

The client is boto3 because it works after a fork, as in a DataLoader. obstore hangs there, and so does its parent.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, cast

import boto3
import botocore
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config
from urllib3.exceptions import HTTPError

from tokenmill.errors import NotFoundError, PassingError, StorageError, TokenmillError, UsageError
from tokenmill.storage import local, remote
from tokenmill.storage.locations import Entry, Skip, redact

_PART_SIZE = 16 << 20
_DROPPED = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError)
_PASSING_CODES = {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted", "BadDigest", "IncompleteBody"}


class _ConditionError(Exception):
    """The object is not the version that was asked for, or exists where none should."""


@lru_cache(4)
def _client(settings: frozenset[tuple[str, str]], pid: int) -> Any:
    """One for each set of AWS_* settings, and a new one after a fork, since connections cannot be shared."""
    session = boto3.Session()
    config = Config(
        connect_timeout=10,
        # `remote.retry` does the waiting. A second try here keeps one failed part from restarting a whole upload.
        retries={"mode": "standard", "total_max_attempts": 2},
        # Many servers that speak S3 refuse the checksums that are otherwise sent.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        # A public bucket needs no keys.
        signature_version=None if session.get_credentials() else botocore.UNSIGNED,
    )
    return session.client("s3", config=config)


@contextmanager
def _calling(verb: str, location: str) -> Iterator[tuple[Any, str, str]]:
    """Gives the client, the bucket and the key, and turns the client's errors into ours."""
    bucket, _, key = location.removeprefix("s3://").partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket):
        raise UsageError(f"{redact(location)} has no valid bucket. Write s3://BUCKET/KEY, with keys in AWS_* settings.")
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    problem = f"Cannot {verb} {location}"
    try:
        yield _client(settings, os.getpid()), bucket, key
    except exceptions.ClientError as error:
        raise _explain(error.response, problem, location) from None
    except exceptions.SSLError:
        raise StorageError(f"{problem}: the server's certificate is not trusted. Set AWS_CA_BUNDLE.") from None
    except _DROPPED:
        raise PassingError(f"{problem}: the connection failed. Check the network and AWS_ENDPOINT_URL.") from None
    except TokenmillError:
        raise
    except (exceptions.BotoCoreError, ValueError) as error:
        # Only the class is passed on, since the text may quote a key.
        raise StorageError(f"{problem} ({type(error).__name__}). Check the AWS_* settings and profile.") from None


def _explain(response: Any, problem: str, location: str) -> Exception:
    status, code = response["ResponseMetadata"].get("HTTPStatusCode", 500), response["Error"].get("Code", "")
    problem = f"{problem} ({code or status})."
    if code == "NoSuchBucket":
        return StorageError(f"{problem} Check the bucket's name, or create it.")
    if status == 404:
        return NotFoundError(f"{location} does not exist.")
    if status in (412, 416):
        return _ConditionError()
    if status in (401, 403) or "Token" in code:
        # Look for credentials again next time: they may have been renewed.
        _client.cache_clear()
        return StorageError(f"{problem} Access is denied: check AWS_ACCESS_KEY_ID or AWS_PROFILE, and its rights.")
    if status == 507:
        return StorageError(f"{problem} Free some space, then run the same command to resume.")
    if status in remote.PASSING_STATUSES or code in _PASSING_CODES:
        asked = response["ResponseMetadata"].get("HTTPHeaders", {}).get("retry-after", "")
        return remote.BusyError(f"{problem} Try again later.", remote.pause_of(asked))
    return StorageError(f"{problem} Check the name, AWS_REGION and AWS_ENDPOINT_URL.")


def stat(location: str) -> Entry:
    def ask() -> Entry:
        with _calling("read", location) as (client, bucket, key):
            if not key or key.endswith("/"):
                raise NotFoundError(f"{location} is a folder, not a file.")
            answer = client.head_object(Bucket=bucket, Key=key)
            return Entry(location, answer["ContentLength"], answer["ETag"].strip('"'))

    return remote.retry(ask)


def walk(folder: str, skip: Skip) -> Iterator[Entry]:
    folder = folder.rstrip("/")
    root = "/".join(folder.split("/")[:3]) + "/"
    pruner = remote.Pruner(folder, skip)
    start: dict[str, str] = {}

    def next_page() -> Any:
        with _calling("list", folder) as (client, bucket, key):
            return client.list_objects_v2(Bucket=bucket, Prefix=key and f"{key}/", **start)

    while True:
        page = remote.retry(next_page)
        entries = [
            Entry(root + each["Key"], each["Size"], each["ETag"].strip('"')) for each in page.get("Contents", ())
        ]
        # Consoles mark a folder with an empty object whose key ends in a slash.
        yield from pruner.prune(entry for entry in entries if not entry.location.endswith("/"))
        if not page.get("IsTruncated"):
            return
        past_folder = pruner.skipped_folder.removeprefix(root) + "\U0010ffff"
        if entries and pruner.is_skipped(entries[-1].location) and past_folder > page["Contents"][-1]["Key"]:
            start = {"StartAfter": past_folder}
        else:
            start = {"ContinuationToken": page["NextContinuationToken"]}


def fetch(entry: Entry, start: int, stop: int) -> remote.Chunks:
    try:
        with _calling("read", entry.location) as (client, bucket, key):
            answer = client.get_object(
                Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}", IfMatch=f'"{entry.version}"'
            )
            with closing(answer["Body"]) as body:
                if answer["ETag"].strip('"') != entry.version:
                    raise entry.changed()
                yield from body.iter_chunks(remote.CHUNK_SIZE)
    except _ConditionError:
        raise entry.changed() from None


def read(location: str) -> bytes:
    def ask() -> bytes:
        with _calling("read", location) as (client, bucket, key):
            return cast(bytes, client.get_object(Bucket=bucket, Key=key)["Body"].read())

    return remote.retry(ask)


@contextmanager
def create(location: str, *, exclusive: bool) -> Iterator[BinaryIO]:
    try:
        with (
            local.explained("write", f"a copy of {location} in the temporary folder (TMPDIR)"),
            tempfile.SpooledTemporaryFile(_PART_SIZE) as spool,
        ):
            file = cast(BinaryIO, spool)
            yield file
            remote.retry(lambda: _put(location, file, exclusive))
    except _ConditionError:
        raise FileExistsError(location) from None


def _put(location: str, file: BinaryIO, exclusive: bool) -> None:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    with _calling("write", location) as (client, bucket, key):
        if exclusive or size <= _PART_SIZE:
            client.put_object(Bucket=bucket, Key=key, Body=file, **({"IfNoneMatch": "*"} if exclusive else {}))
        else:
            config = TransferConfig(multipart_chunksize=_PART_SIZE, use_threads=False)
            client.upload_fileobj(file, bucket, key, Config=config)


def remove(location: str) -> None:
    def ask() -> None:
        with _calling("remove", location) as (client, bucket, key):
            client.delete_object(Bucket=bucket, Key=key)

    remote.retry(ask)
