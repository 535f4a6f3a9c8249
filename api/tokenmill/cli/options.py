"""Flags and value types that several commands share."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from tokenmill import limits
from tokenmill.cli import flags
from tokenmill.cli.terminal import note
from tokenmill.errors import LimitError, UsageError
from tokenmill.jobs import FilesSpec, shared
from tokenmill.jobs.base import fields_of
from tokenmill.jobs.flags import as_flag

if TYPE_CHECKING:
    from tokenmill.client import Client


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def layers(text: str) -> int | str:
    return text if text == "all" else natural(text)


def add_model(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument("--model", required=required, help=shared.MODEL)
    add_overrides(parser)


def add_overrides(parser: argparse.ArgumentParser, metavar: str = "KEY=VALUE") -> None:
    """`args.overrides` is a dict. Its keys and values are checked when the model is opened."""
    flags.add_flag(parser, fields_of(FilesSpec)["overrides"], default={}, metavar=metavar)


def add_file_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    """Some of the flags of `tokenize`, for a command that is no long job."""
    for field in map(fields_of(FilesSpec).__getitem__, names):
        flags.add_flag(parser, field, default=field.default)


def add_redis(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--redis",
        metavar="URL",
        default=os.environ.get("TOKENMILL_REDIS_URL") or None,
        help="the Redis of a fleet (default: $TOKENMILL_REDIS_URL)",
    )


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", metavar="N", type=positive, help="worker processes (default: one for each core)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def require_redis(args: argparse.Namespace, what: str) -> None:
    if not args.redis:
        raise UsageError(f"{what} needs a fleet. Give --redis URL, or set TOKENMILL_REDIS_URL.")


def read_stdin() -> bytes:
    data = sys.stdin.buffer.read(limits.MAX_PAYLOAD_SIZE + 1)
    if len(data) > limits.MAX_PAYLOAD_SIZE:
        raise LimitError(f"stdin holds more than {limits.MAX_PAYLOAD_SIZE:,} bytes. {limits.USE_A_DATASET}")
    return data


def connect(args: argparse.Namespace) -> "Client":
    """The client that `--redis` and `--workers` ask for. Use it in a `with` block."""
    from tokenmill.client import Client

    workers = getattr(args, "workers", None)
    if args.redis and workers:
        note("--workers has no effect with --redis: the job runs on the fleet's workers.")
    gpu_options = {name: getattr(args, name, None) for name in ("gpus", "gpu_layers")}
    client = Client(args.redis or None, workers=None if args.redis else workers, **gpu_options)
    client.spelling = as_flag
    return client
