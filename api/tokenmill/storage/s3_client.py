"""Requests to S3, or to a server like it, with failures turned into our errors.

The client is boto3 because it works after a fork, as in a DataLoader. obstore hangs there, and so does its parent.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import boto3
import botocore
from botocore import exceptions
from botocore.config import Config
from urllib3.exceptions import HTTPError

from tokenmill.errors import TO_RESUME, NotFoundError, StorageError, TokenmillError, TransientError, UsageError
from tokenmill.storage import remote
from tokenmill.storage.locations import redact

# botocore lets some errors of its own HTTP library through while a body is read.
_DROPPED = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError)
_ROLE_PROVIDERS = ("iam-role", "container-role")
_TRANSIENT_CODES = {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted", "BadDigest", "IncompleteBody"}


class ConditionError(Exception):
    """The object is not the version that was asked for, or exists where none should."""


@lru_cache(4)
def _client(settings: frozenset[tuple[str, str]], pid: int) -> Any:
    """One for each set of AWS_* settings, and a new one after a fork, since connections cannot be shared."""
    # botocore itself reads only AWS_DEFAULT_REGION.
    session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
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
    client = session.client("s3", config=config)
    if payer := os.environ.get("AWS_REQUEST_PAYER"):
        client.meta.events.register("before-sign.s3", partial(_name_payer, payer))
    return client


def _name_payer(payer: str, request: Any, **_: object) -> None:
    del request.headers["x-amz-request-payer"]
    request.headers["x-amz-request-payer"] = payer


@contextmanager
def calling(verb: str, location: str) -> Iterator[tuple[Any, str, str]]:
    """Gives the client, the bucket and the key, and turns the client's errors into ours."""
    bucket, _, key = location.removeprefix("s3://").partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket):
        raise UsageError(f"{redact(location)} has no valid bucket. Write s3://BUCKET/KEY, with keys in AWS_* settings.")
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    problem, signed = f"Cannot {verb} {location}", True
    try:
        client = _client(settings, os.getpid())
        signed = client.meta.config.signature_version is not botocore.UNSIGNED
        yield client, bucket, key
    except exceptions.ClientError as error:
        raise _explain(error.response, problem, location, signed) from None
    except exceptions.SSLError:
        raise StorageError(f"{problem}: the server's certificate is not trusted. Set AWS_CA_BUNDLE.") from None
    except _DROPPED:
        raise TransientError(f"{problem}: the connection failed. Check the network and AWS_ENDPOINT_URL.") from None
    except TokenmillError:
        raise
    except (exceptions.BotoCoreError, ValueError) as error:
        if isinstance(error, exceptions.MetadataRetrievalError) or (
            isinstance(error, exceptions.CredentialRetrievalError) and error.kwargs["provider"] in _ROLE_PROVIDERS
        ):
            _client.cache_clear()
            raise TransientError(f"{problem}: the service that gives this host's role did not answer.") from None
        # Only the class is passed on, since the text may quote a key.
        raise StorageError(f"{problem} ({type(error).__name__}). Check the AWS_* settings and profile.") from None


def _explain(response: Any, problem: str, location: str, signed: bool) -> Exception:
    status, code = response["ResponseMetadata"].get("HTTPStatusCode", 500), response["Error"].get("Code", "")
    problem = f"{problem} ({code or status})."
    if code == "NoSuchBucket":
        return StorageError(f"{problem} Check the bucket's name, or create it.")
    if code == "NoSuchUpload":
        return TransientError(f"{problem} The server dropped the upload. Try again.")
    if status == 404:
        return NotFoundError(f"{location} does not exist.")
    if status in (412, 416):
        return ConditionError()
    if status in (401, 403) or "Token" in code:
        # Look for credentials again next time: they may have been renewed.
        _client.cache_clear()
        if signed:
            advice = "Access is denied: check AWS_ACCESS_KEY_ID or AWS_PROFILE, and its rights."
            return StorageError(f"{problem} {advice} Where the requester pays, set AWS_REQUEST_PAYER=requester.")
        # botocore reports no credentials, too, when an instance's metadata service is slow or busy.
        kind = StorageError if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" else TransientError
        return kind(f"{problem} No credentials were found: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret.")
    if status == 507:
        return StorageError(f"{problem} Free some space. {TO_RESUME}")
    if status in remote.TRANSIENT_STATUSES or code in _TRANSIENT_CODES:
        asked = response["ResponseMetadata"].get("HTTPHeaders", {}).get("retry-after", "")
        return remote.BusyError(f"{problem} Try again later.", remote.pause_of(asked))
    return StorageError(f"{problem} Check the name, AWS_REGION and AWS_ENDPOINT_URL.")


def call(verb: str, location: str, operation: str, **arguments: Any) -> Any:
    """One of the client's operations on an object, tried until it works or fails for good."""

    def ask() -> Any:
        if "Body" in arguments:
            arguments["Body"].seek(0)
        with calling(verb, location) as (client, bucket, key):
            return getattr(client, operation)(Bucket=bucket, Key=key, **arguments)

    return remote.retry(ask)
