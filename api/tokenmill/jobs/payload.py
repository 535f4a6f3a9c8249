"""How a spec travels: as versioned JSON that is checked on arrival."""

from functools import cache, reduce
from operator import or_
from typing import Any

import msgspec
from msgspec import Struct

from tokenmill import limits
from tokenmill.documents import mend
from tokenmill.errors import IncompatibleWorkerError, LimitError, UsageError
from tokenmill.jobs.base import LongSpec
from tokenmill.jobs.kinds import ALL_SPECS
from tokenmill.jobs.small import DocumentsSpec, SmallSpec

VERSION = 1

Spec = SmallSpec | LongSpec


class _Payload(Struct):
    version: int
    spec: msgspec.Raw


_payloads = msgspec.json.Decoder(_Payload)


@cache
def _decoder() -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(reduce(or_, ALL_SPECS))


def encode(spec: Spec) -> bytes:
    try:
        payload = _to_json(spec)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise UsageError(f"This {spec.kind} job cannot be written as JSON: {error}.") from None
    _check_size(payload)
    return payload


def _to_json(spec: Spec) -> bytes:
    try:
        return msgspec.json.encode({"version": VERSION, "spec": spec})
    except UnicodeEncodeError as error:
        if not isinstance(spec, DocumentsSpec):
            raise ValueError(f"{error.object!a} is not UTF-8") from None
    mended = msgspec.structs.replace(spec, documents=mend(spec.documents))
    return msgspec.json.encode({"version": VERSION, "spec": mended})


def decode(payload: bytes) -> Spec:
    """Read a payload that anyone may have written. Another release's is left for a worker of that release."""
    _check_size(payload)
    try:
        envelope = _payloads.decode(payload)
        if envelope.version != VERSION:
            raise IncompatibleWorkerError(
                f"The job has payload version {envelope.version} and this worker reads {VERSION}. "
                "Run one release of tokenmill on clients and workers."
            )
        spec: Spec = _decoder().decode(envelope.spec)
        return spec
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"The job is not valid: {error}.") from None


def _check_size(payload: bytes) -> None:
    if len(payload) > limits.MAX_PAYLOAD_SIZE:
        raise LimitError(
            f"The job is {len(payload):,} bytes, over the limit of {limits.MAX_PAYLOAD_SIZE:,}. {limits.USE_A_DATASET}"
        )
